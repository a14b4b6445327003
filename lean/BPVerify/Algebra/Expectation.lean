import BPVerify.Algebra.Sum

/-! # The expectation of a function of independent draws -/

namespace BPVerify

variable {K ι : Type} [OrderedField K]

/-- The mean of `f` over all records of independent draws among `outcomes`: one draw from each of
the listed distributions, in order. -/
def expectation (outcomes : List ι) : List (ι → K) → (List ι → K) → K
  | [], f => f []
  | p :: rest, f => ∑ i ∈ outcomes, p i * expectation outcomes rest fun draws => f (i :: draws)

variable {outcomes : List ι} {ps : List (ι → K)} {f g : List ι → K}

theorem expectation_congr (h : ∀ draws, f draws = g draws) :
    expectation outcomes ps f = expectation outcomes ps g := by
  rw [funext h]

theorem expectation_add : expectation outcomes ps (fun draws => f draws + g draws) =
    expectation outcomes ps f + expectation outcomes ps g := by
  induction ps generalizing f g with
  | nil => rfl
  | cons p rest ih => simp only [expectation, ih, Lean.Grind.Semiring.left_distrib, sum_add]

theorem expectation_mul (c : K) :
    expectation outcomes ps (fun draws => c * f draws) = c * expectation outcomes ps f := by
  induction ps generalizing f with
  | nil => rfl
  | cons p rest ih =>
    simp only [expectation, ih, mul_sum]
    exact sum_congr fun _ _ => by grobner

theorem expectation_const (total : ∀ p ∈ ps, sum outcomes p = 1) (c : K) :
    expectation outcomes ps (fun _ => c) = c := by
  induction ps with
  | nil => rfl
  | cons p rest ih =>
    rw [List.forall_mem_cons] at total
    rw [expectation, ih total.2, ← sum_mul, total.1, one_mul]

/-- A function of one draw has its mean under that draw's distribution. -/
theorem expectation_getD (total : ∀ p ∈ ps, sum outcomes p = 1) {j : Nat} (lt : j < ps.length)
    (fallback : ι) (value : ι → K) :
    expectation outcomes ps (fun draws => value (draws.getD j fallback)) =
      ∑ i ∈ outcomes, ps[j] i * value i := by
  induction ps generalizing j with
  | nil => simp at lt
  | cons p rest ih =>
    rw [List.forall_mem_cons] at total
    cases j with
    | zero => simp only [expectation, List.getD_cons_zero, expectation_const total.2]; rfl
    | succ j =>
      simp only [expectation, List.getD_cons_succ, ih total.2 (Nat.lt_of_succ_lt_succ lt)]
      rw [← sum_mul, total.1, one_mul]
      rfl

end BPVerify
