import BPVerify.Belief.Sigmoid
import BPVerify.Layer.Defs
import BPVerify.SumProduct.Witnesses

/-! # Gather-update, pass after pass, and a tree on which it cannot be sum-product -/

namespace BPVerify

variable {K : Type} [ExpField K] {n : Nat}

/-- The beliefs after `t` passes. In each, every token takes `updateBelief` of the two beliefs that
it points to. The wiring may change from pass to pass. -/
def gatherUpdate (wiring : Nat → Fin n → Fin 2 → Fin n) (start : Vec K n) : Nat → Vec K n
  | 0 => start
  | t + 1 => Input.reference ⟨gatherUpdate wiring start t, wiring t⟩

/-- Pooling adds log-odds, so log-odds that start affine in `x` stay so. -/
theorem gatherUpdate_affine (wiring : Nat → Fin n → Fin 2 → Fin n) (slope offset : Vec K n)
    (t : Nat) (i : Fin n) : ∃ a c : K, ∀ x,
      gatherUpdate wiring (fun j => sigmoid (slope j * x + offset j)) t i = sigmoid (a * x + c) := by
  induction t generalizing i with
  | zero => exact ⟨slope i, offset i, fun _ => rfl⟩
  | succ t ih =>
    obtain ⟨a, c, first⟩ := ih (wiring t i 0)
    obtain ⟨a', c', second⟩ := ih (wiring t i 1)
    refine ⟨a + a', c + c', fun x => ?_⟩
    simp only [gatherUpdate, Input.reference, Input.pointed, first, second, ← sigmoid_add]
    exact congrArg sigmoid (by grobner)

/-- Two binary variables that are twice as likely to agree as not, with evidence `e` on the first. -/
def noisyPair (e : K) : FactorGraph K 2 2 :=
  { linkedPair K with
    table := fun a row =>
      if a = 0 then (if row.getD 0 0 = 1 then e else 1 - e)
      else if row.getD 0 0 = row.getD 1 0 then 2 else 1 }

variable {e : K}

private theorem noisyPair_sum (f : Nat → K) :
    ∑ x ∈ (noisyPair e).joint, f (x 1) * (noisyPair e).weight x = (2 - e) * f 0 + (1 + e) * f 1 := by
  simp [FactorGraph.joint, FactorGraph.weight, FactorGraph.entry, noisyPair, linkedPair,
    List.finRange_succ, sum_assignments_cons, List.range_succ, Assignment.set]
  grind

theorem noisyPair_partition : (noisyPair e).partition = 3 := by
  have := noisyPair_sum (e := e) fun _ => 1
  simp only [one_mul] at this
  exact this.trans (by clear this; grind)

theorem noisyPair_proper (h : Uncertain e) : (noisyPair e).Proper :=
  ⟨fun _ _ => by simp only [noisyPair]; grind [Uncertain], by rw [noisyPair_partition]; grind⟩

theorem noisyPair_marginal : (noisyPair e).marginal 1 1 = (1 + e) / 3 := by
  have := noisyPair_sum (e := e) fun s => if s = 1 then 1 else 0
  simp only [boole_mul] at this
  rw [FactorGraph.marginal, this, noisyPair_partition]
  simp

end BPVerify
