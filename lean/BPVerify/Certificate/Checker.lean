import BPVerify.Certificate.Weights

/-!
# The checker that certificates run

It works in whole numbers, in four stages, so that the kernel can check each by itself:

1. `project` and `tabulate` multiply the matrices out, into tables over a token's features.
2. `Tables.gap` finds how far each head's target leads, over all wirings of the other tokens.
3. `Tables.offset` finds how far each slot is from its target's belief under perfect routing.
4. `errorBound` turns those two numbers into a bound on the output.

Feature 0 is the belief, `1 + j` is position `j`, and `1 + (h + 1) * n + j` is pointer `h` to `j`.
-/

namespace BPVerify.Certificate

variable {n d r : Nat}

/-- The dot product of two lists. The kernel is quicker on bare operations than on notation. -/
def dotLists : List Int → List Int → Int
  | a :: as, b :: bs => Int.add (Int.mul a b) (dotLists as bs)
  | _, _ => 0

/-- The dot product of the first `d` entries. -/
def dotList (d : Nat) (a b : List Int) : Int := dotLists (a.take d) b

/-- `a ≤ b`, with no subtraction. -/
def atMost : Int → Int → Bool
  | .ofNat a, .ofNat b => Nat.ble a b
  | .ofNat _, .negSucc _ => false
  | .negSucc _, .ofNat _ => true
  | .negSucc a, .negSucc b => Nat.ble b a

/-- The list of `f 0, …, f (n - 1)`. -/
def table {α : Type} (n : Nat) (f : Nat → α) : List α := (List.range n).map f

/-- The greatest of `f 0, …, f (n - 1)`. -/
def greatest (f : Nat → Int) : Nat → Int
  | 0 => f 0
  | n + 1 => bif atMost (f n) (greatest f n) then greatest f n else f n

/-- The least of `f 0, …, f (n - 1)`. -/
def least (f : Nat → Int) : Nat → Int
  | 0 => f 0
  | n + 1 => bif atMost (f n) (least f n) then f n else least f n

/-- Each feature's query and key `[head][feature]`, and `read · value` as `[slot][head]`. -/
structure Projections where
  query : List (List (List Int))
  key : List (List (List Int))
  through : List (List (List Int))

/-- Scores `[head][query feature][key feature]`, times `scale⁴`. What a slot reads through a head
`[slot][head][feature]` and from its own token `[slot][feature]`, times `scale³`. -/
structure Tables where
  score : List (List (List Int))
  value : List (List (List Int))
  direct : List (List Int)
deriving DecidableEq

/-- The image of each feature under each head's matrix. -/
def Weights.images (W : Weights n d r) (M : List (List (List Int))) : List (List (List Int)) :=
  table 2 fun h => table (3 * n + 1) fun f =>
    table r fun row => dotList d (item (item M h) row) (item W.embed f)

/-- The first stage of multiplying out. -/
def Weights.project (W : Weights n d r) : Projections where
  query := W.images W.query
  key := W.images W.key
  through := table 2 fun s => table 2 fun h =>
    table d fun c => dotList d (item W.read s) (table d fun k => item (item (item W.value h) k) c)

/-- The second stage of multiplying out. -/
def Weights.tabulate (W : Weights n d r) (P : Projections) : Tables where
  score := table 2 fun h => table (3 * n + 1) fun f => table (3 * n + 1) fun g =>
    dotList r (item (item P.query h) f) (item (item P.key h) g)
  value := table 2 fun s => table 2 fun h => table (3 * n + 1) fun f =>
    dotList d (item (item P.through s) h) (item W.embed f)
  direct := table 2 fun s => table (3 * n + 1) fun f =>
    W.scale * dotList d (item W.read s) (item W.embed f)

/-- A function of features, summed over a token's position and pointers. -/
def stateSum (n : Nat) (row : Nat → Int) (i first second : Nat) : Int :=
  Int.add (Int.add (row (1 + i)) (row (1 + n + first))) (row (1 + 2 * n + second))

/-- The most that a token's pointers add to a function of features. -/
def pointersMost (n : Nat) (row : Nat → Int) : Int :=
  greatest (fun j => row (1 + n + j)) n + greatest (fun j => row (1 + 2 * n + j)) n

/-- The least that they add. -/
def pointersLeast (n : Nat) (row : Nat → Int) : Int :=
  least (fun j => row (1 + n + j)) n + least (fun j => row (1 + 2 * n + j)) n

/-- How much two tokens can differ in a function of features, their positions apart. -/
def spread (n : Nat) (row : Nat → Int) : Int :=
  (row 0).natAbs + pointersMost n row - pointersLeast n row

/-- How much any two tokens can differ in it. -/
def span (n : Nat) (row : Nat → Int) : Int :=
  spread n row + greatest (fun j => row (1 + j)) n - least (fun j => row (1 + j)) n

namespace Tables
variable (T : Tables) (W : Weights n d r)

/-- The score that head `h` of a query state gives to feature `g`, but for the query's belief. -/
def row (n h i first second g : Nat) : Int :=
  stateSum n (fun f => item (item (item T.score h) f) g) i first second

/-- How far `target` leads every other key of head `h`. A lead of 40 is as good as any. -/
def lead (h i first second target : Nat) : Int :=
  let row := T.row n h i first second
  let level := row (1 + target) - (spread n row + span n (item (item (item T.score h) 0)))
  least (fun j => if j = target then 40 * W.scale ^ 4 else level - row (1 + j)) n

/-- Apply `f` to the targets of heads 0 and 1, which are the pointers in the order that suits. -/
def withTargets (n i first second : Nat) (f : Nat → Nat → Int) : Int :=
  let row h target := T.row n h i first second (1 + target)
  if row 0 second + row 1 first ≤ row 0 first + row 1 second then f first second
  else f second first

/-- The least lead of either head of token `i`, times `scale⁴`. -/
def gap (i : Nat) : Int :=
  least (fun first => least (fun second => T.withTargets n i first second fun t0 t1 =>
    min (T.lead W 0 i first second t0) (T.lead W 1 i first second t1)) n) n

/-- What slot `s` reads through head `h` from feature `f`. -/
def through (s h f : Nat) : Int := item (item (item T.value s) h) f

/-- Twice the part of `slot s - ½` that no state affects, when all beliefs are ½ and the targets'
pointers are mid-range. -/
def centre (s : Nat) : Int :=
  2 * item W.readBias s * W.scale ^ 2 - W.scale ^ 3 + item (item T.direct s) 0 +
    (T.through s 0 0 + pointersMost n (T.through s 0) + pointersLeast n (T.through s 0)) +
    (T.through s 1 0 + pointersMost n (T.through s 1) + pointersLeast n (T.through s 1))

/-- Twice `|slot s - ½|` there, in one query state. -/
def stateOffset (s i first second t0 t1 : Nat) : Int :=
  (T.centre W s + 2 * (stateSum n (item (item T.direct s)) i first second +
    T.through s 0 (1 + t0) + T.through s 1 (1 + t1))).natAbs

/-- The greatest such offset of either slot of token `i`, times `scale³`. -/
def offset (i : Nat) : Int :=
  greatest (fun first => greatest (fun second => T.withTargets n i first second fun t0 t1 =>
    max (T.stateOffset W 0 i first second t0 t1) (T.stateOffset W 1 i first second t0 t1)) n) n

/-- The head whose belief slot `s` holds. -/
def head (s : Nat) : Nat :=
  if (T.through 0 1 0).natAbs ≤ (T.through 0 0 0).natAbs then s else 1 - s

/-- Twice what the beliefs and the targets' pointers can add to slot `s`'s error. A slot whose
FFN weight is negative should hold the complement of a belief. -/
def wobble (s : Nat) : Int :=
  let sign : Int := if 0 ≤ item W.weight s then 1 else -1
  let own := T.through s (T.head s)
  (item (item T.direct s) 0).natAbs + spread n (T.through s (1 - T.head s)) +
    ((own 0 - sign * W.scale ^ 3).natAbs + pointersMost n own - pointersLeast n own)

/-- What slot `s` would gain if both heads put all their attention on the worst key. -/
def exposure (n s : Nat) : Int := span n (T.through s 0) + span n (T.through s 1)

end Tables

section Bound
variable {K : Type} [OrderedField K]

/-- An upper bound on `exp (-gap)`, for `gap ≥ 0`. -/
def expNegBound (gap : K) : K := 1 / (1 + gap / 256) ^ 256

/-- A bound on the FFN's error, when each slot is within `η ≤ 1/25` of its belief. -/
def readoutBound (w0 w1 b η : K) : K :=
  let δ := (|w0| + |w1|) * (η / (19 / 400 - η)) + 3 * (abs (|w0| - 1) + abs (|w1| - 1)) + |b|
  δ * (1 + δ) * (1 + δ) / 4

end Bound

/-- How far a slot can be from its belief, given the least gap and the greatest offset. -/
def slotBound (W : Weights n d r) (T : Tables) (gap offset : Int) : Rat :=
  let stray : Rat := ((n : Rat) - 1) * expNegBound ((gap : Rat) / (W.scale : Rat) ^ 4)
  (((offset + max (T.wobble W 0) (T.wobble W 1) : Int) : Rat) / 2 +
    stray * (max (T.exposure n 0) (T.exposure n 1) : Int)) / (W.scale : Rat) ^ 3

/-- The bound on the layer's error, if the heads route and the slots are near their beliefs. -/
def errorBound (W : Weights n d r) (T : Tables) (gap offset : Int) : Option Rat :=
  let η := slotBound W T gap offset
  let exact (z : Int) : Rat := z / W.scale
  if 0 < W.scale ∧ 0 ≤ gap ∧ η ≤ 1 / 25 then
    some (readoutBound (exact (item W.weight 0)) (exact (item W.weight 1)) (exact W.bias) η)
  else none

/-- The least tolerance that the checker accepts for these weights, if there is one. -/
def Weights.bound (W : Weights n d r) : Option Rat :=
  let T := W.tabulate W.project
  errorBound W T (least (T.gap W) n) (greatest (T.offset W) n)

end BPVerify.Certificate
