import BPVerify.SumProduct.Convergence

/-! # Small factor graphs: one tree, and two loops on which sum-product fails -/

namespace BPVerify

/-- A table of a factor with two variables, from its matrix. -/
def matrixTable (matrix : List (List Nat)) (row : List Nat) : Nat :=
  (matrix.getD (row.getD 0 0) []).getD (row.getD 1 0) 0

/-- Two binary variables that must be equal, with evidence of odds 2 on the first. -/
def linkedPair (K : Type) [OrderedField K] : FactorGraph K 2 2 where
  states _ := 2
  scope a := if a = 0 then [0] else [0, 1]
  scope_nodup := by decide
  table a row := (matrixTable (if a = 0 then [[1], [2]] else [[1, 0], [0, 1]]) row : Nat)

/-- Two variables of three states, joined twice: the smallest loop. -/
def doubleLink (first second : List (List Nat)) : FactorGraph Rat 2 2 where
  states _ := 3
  scope _ := [0, 1]
  scope_nodup := by decide
  table a row := (matrixTable (if a = 0 then first else second) row : Nat)

/-- Every row and column sums to 6, so flat messages stay flat. The marginal is not flat. -/
def flatLoop : FactorGraph Rat 2 2 :=
  doubleLink [[4, 1, 1], [1, 3, 2], [1, 2, 3]] [[4, 1, 1], [1, 3, 2], [1, 2, 3]]

/-- One factor says that the variables are equal, and the other exchanges two of their states. -/
def swappingLoop : FactorGraph Rat 2 2 :=
  doubleLink [[1, 0, 0], [0, 1, 0], [0, 0, 1]] [[2, 0, 0], [0, 0, 4], [0, 1, 0]]

/-- The messages of `swappingLoop` in each phase of its period of four rounds. -/
def swappingPhase (phase : Fin 4) : Messages Rat 2 2 := fun a v s =>
  let tilted := if a = 0 then 2 ≤ phase.val else phase = 1 ∨ phase = 2
  if tilted then (if a = v then [2, 1, 4] else [2, 4, 1]).getD s 0 / 7 else 1 / 3

theorem linkedPair_isForest {K : Type} [OrderedField K] : (linkedPair K).IsForest :=
  show Acyclic (Adjacent (linkedPair Rat).scope) by decide

theorem linkedPair_diameter {K : Type} [OrderedField K] : (linkedPair K).DiameterAtMost 3 :=
  show PathsAtMost (Adjacent (linkedPair Rat).scope) 3 by decide

theorem linkedPair_sum {K : Type} [OrderedField K] (f : Nat → K) :
    ∑ x ∈ (linkedPair K).joint, f (x 1) * (linkedPair K).weight x = f 0 + 2 * f 1 := by
  simp [FactorGraph.joint, FactorGraph.weight, FactorGraph.entry, linkedPair, List.finRange_succ,
    sum_assignments_cons, List.range_succ, Assignment.set, matrixTable]
  grind

theorem linkedPair_partition {K : Type} [OrderedField K] : (linkedPair K).partition = 3 := by
  have := linkedPair_sum (K := K) fun _ => 1
  simp only [one_mul] at this
  exact this.trans (by clear this; grind)

theorem linkedPair_proper {K : Type} [OrderedField K] : (linkedPair K).Proper :=
  ⟨fun _ _ => natCast_nonneg _, by rw [linkedPair_partition]; grind⟩

theorem linkedPair_marginal {K : Type} [OrderedField K] : (linkedPair K).marginal 1 1 = 2 / 3 := by
  have := linkedPair_sum (K := K) fun s => if s = 1 then 1 else 0
  simp only [boole_mul] at this
  rw [FactorGraph.marginal, this, linkedPair_partition]
  simp

/-- Messages that follow a schedule of phases for one round follow it for ever. -/
theorem FactorGraph.belief_of_phases {K P : Type} [OrderedField K] {V F : Nat}
    {G : FactorGraph K V F} (sent : P → Messages K V F) (phase : Nat → P)
    (start : ∀ a v, ∀ s < G.states v, G.messages 1 a v s = sent (phase 0) a v s)
    (step : ∀ t a v, ∀ s < G.states v,
      G.round (sent (phase t)) a v s = sent (phase (t + 1)) a v s)
    (t : Nat) {v : Fin V} {s : Nat} (lt : s < G.states v) :
    G.belief (t + 1) v s = G.beliefFrom (sent (phase t)) v s := by
  suffices ∀ a v, ∀ s < G.states v, G.messages (t + 1) a v s = sent (phase t) a v s from
    beliefFrom_congr (fun a _ => this a v) lt
  induction t with
  | zero => exact start
  | succ t ih =>
    exact fun a v s lt =>
      (congrFun (round_congr fun u _ _ b _ _ => ih b u) s).trans (step t a v s lt)

theorem flatLoop_belief (t : Nat) : flatLoop.belief (t + 1) 0 0 = 1 / 3 := by
  rw [FactorGraph.belief_of_phases (fun _ _ _ _ => 1 / 3) (fun _ => ()) (by decide +kernel)
    (fun _ => by decide +kernel) t (by decide)]
  decide +kernel

theorem swappingLoop_belief (t : Nat) : swappingLoop.belief (t + 1) 0 0 =
    swappingLoop.beliefFrom (swappingPhase (Fin.ofNat 4 (t + 1))) 0 0 := by
  have step : ∀ phase a v, ∀ s < swappingLoop.states v,
      swappingLoop.round (swappingPhase phase) a v s = swappingPhase (phase + 1) a v s := by
    decide +kernel
  refine FactorGraph.belief_of_phases swappingPhase (fun t => Fin.ofNat 4 (t + 1))
    (by decide +kernel) (fun t => ?_) t (by decide)
  rw [show Fin.ofNat 4 (t + 1 + 1) = Fin.ofNat 4 (t + 1) + 1 from Fin.ext (by simp [Fin.val_add])]
  exact step _

end BPVerify
