import BPVerify.Gates.Defs
import BPVerify.SumProduct.Assignments

/-! # An expectation over a gate's inputs is a sum over the rows of a factor -/

namespace BPVerify

variable {K : Type} [OrderedField K] {V : Nat}

theorem sum_assignments_eq_expectation {states : Fin V → Nat} {inputs : List (Fin V)}
    (distinct : inputs.Nodup) {m : Fin V → Nat → K}
    (binary : ∀ u ∈ inputs, states u = 2 ∧ m u 0 = 1 - m u 1) (f : List Bool → K)
    (base : Assignment V) :
    (∑ x ∈ (assignments states inputs base),
        f (inputs.map (x · == 1)) * ∏ u ∈ inputs, m u (x u)) =
      expectation [true, false] ((inputs.map (m · 1)).map coin) f := by
  induction inputs generalizing f base with
  | nil => simp [expectation]
  | cons v rest ih =>
    obtain ⟨fresh, later⟩ := List.nodup_cons.mp distinct
    obtain ⟨⟨two, total⟩, others⟩ := List.forall_mem_cons.mp binary
    have branch (s : Nat) : (∑ x ∈ (assignments states rest (base.set v s)),
        f ((v :: rest).map (x · == 1)) * ∏ u ∈ (v :: rest), m u (x u)) =
        m v s * expectation [true, false] ((rest.map (m · 1)).map coin)
          fun xs => f ((s == 1) :: xs) := by
      rw [← ih later others _ (base.set v s), mul_sum]
      refine sum_congr fun x mem => ?_
      rw [List.map_cons, prod_cons, (mem_assignments.mp mem).2 v fresh, Assignment.set, if_pos rfl,
        ← mul_assoc, mul_comm (f _), mul_assoc]
    rw [sum_assignments_cons, funext branch, two]
    simp [List.range_succ, expectation, coin, total, Lean.Grind.Semiring.add_comm]

end BPVerify
