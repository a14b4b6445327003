import BPVerify.Looped.Checker

/-! # Finding the hints, in the interpreter. Nothing here is trusted. -/

namespace BPVerify.Looped

open Certificate

variable {V : Nat}

/-- The table that `Tabulates` describes, from floating-point arithmetic. -/
def tangents : Nat := (List.range 768).foldr (init := 0) fun i rest =>
  let odds := Float.exp (-((i + 1).toFloat / 64))
  let digits (x : Float) := (x.scaleB 40).round.toUInt64.toNat * 2 ^ 8
  digits (1 + odds).log + 2 ^ 48 * (digits (odds / (1 + odds)) + 2 ^ 48 * rest)

/-- A short fraction just above `q`. -/
private def above (q : Rat) : Rat := mkRat ((q * 2 ^ 24).floor + 1) (2 ^ 24)

private def roughLog (q : Rat) : Rat :=
  let log (n : Nat) := ((n * 2 ^ 60) >>> n.log2).toFloat.log + n.log2.toFloat * Float.log 2
  mkRat ((log q.num.natAbs - log q.den).scaleB 24).round.toInt64.toInt (2 ^ 24)

/-- Every note, after `change`. -/
private def Hints.revise (H : Hints) (N : Network V) (change : Fin N.length → Fin V → Note → Note) :
    Hints := { H with
  notes := (List.finRange N.length).map fun a =>
    (N.get a).scope.map fun v => change a v (H.note N a v) }

/-- The hints for slots `step` apart. Ranges leave room for a step's error of up to 1/16. -/
def Hints.withStep (M : Model) (N : Network V) (T rounds : Nat) (step : Rat) : Hints := Id.run do
  let grid : Grid := ⟨step, M.neurons.foldl (Nat.lcm · ·.height.den) 1⟩
  let leak := (List.range 9).foldl (fun most k => max most (M.gainError (k / 3) (k % 3))) 0
  let touching := (List.finRange V).map fun v => (N.touching v).map (·.val)
  let mut H : Hints := ⟨grid, above (grid.slack M), above leak, touching, []⟩
  H := H.revise N fun a v blank => match N.get a with
    | .single _ f0 f1 low high =>
      let odds (e : Rat) := |roughLog (f1 * e / (f0 * (1 - e)))|
      { blank with size := max (odds low) (odds high) + 1 / 1024 }
    | table =>
      let l (r s : Nat) := roughLog (table.ratio v r s)
      { blank with logs := ⟨l 0 1, l 1 0, l 1 1⟩, size := max |l 0 1| |l 1 1 - l 1 0| + 1 / 16 }
  H := H.revise N fun a v note => if !(N.get a).isPair then note else
    let reach := min (H.reach N a v) (4096 * step)
    { note with own := above (grid.worst M T note.logs reach + H.slack) }
  for _ in [:rounds] do
    H := H.revise N fun a v note => if !(N.get a).isPair then note else
      let ranks := (N.reads (H.tables N) a v).map fun b => (H.note N b ((N.get a).sender v)).rank
      { note with error := above (H.composed N a v), rank := ranks.foldl max 0 + 1 }
  return H

/-- The largest of the variables' bounds. -/
def Hints.worst (H : Hints) (N : Network V) : Rat :=
  (List.finRange V).foldl (fun most v => max most (H.bound N v)) 0

/-- The hints with the fewest slots that reach the tolerance, or else those with the most. -/
def Hints.find (M : Model) (N : Network V) (T rounds : Nat) (tolerance : Rat) : Hints := Id.run do
  for step in [1 / 4, 3 / 16, 1 / 8, 1 / 16] do
    let H := Hints.withStep M N T rounds step
    if H.grid.Fits M ∧ H.worst N ≤ tolerance then return H
  return Hints.withStep M N T rounds (1 / 32)

/-- The least tolerance that the checks accept, if any. -/
def leastTolerance (M : Model) (N : Network V) (T rounds : Nat) : Option Rat :=
  let H := Hints.find M N T rounds (-1)
  if H.SuitModel M ∧ H.SuitGraph N ∧ ∀ k ∈ List.range N.length, H.SuitTable M N T rounds k then
    some (H.worst N)
  else none

end BPVerify.Looped
