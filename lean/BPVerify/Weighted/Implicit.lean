import BPVerify.Layer.Lemmas
import BPVerify.Weighted.Defs

/-! # The factor graph that a layer and an attention pattern define -/

namespace BPVerify

variable {K : Type} [ExpField K] {n d r : Nat}

/-- Factor `k` of token `i` says that it is true with the probability that slot `k` would hold if
every token were certain of its state. The sigmoid unit gives the exponents and the prior odds. The
beliefs play no part. -/
def Layer.implicitGraph (L : Layer K n d r) (attention : Fin n → Fin 2 → Vec K n)
    (wiring : Fin n → Fin 2 → Fin n) : WeightedGraph K n where
  table i k s x := bernoulli (L.slot (attention i) ⟨fun j => x j, wiring⟩ i k) s
  exponent := L.weight
  prior s := if s = 1 then exp L.bias else 1

section
variable (m : Vec K n)

private theorem total_bernoulli : ∀ p ∈ List.ofFn fun j => bernoulli (m j), sum [0, 1] p = 1 := by
  simp only [List.mem_ofFn, forall_exists_index, forall_apply_eq_imp_iff]
  intro j
  simp [bernoulli]
  grind

private theorem expectation_state (k : Fin n) :
    expectation [0, 1] (List.ofFn fun j => bernoulli (m j))
      (fun states => ((states.getD k 0 : Nat) : K)) = m k := by
  rw [expectation_getD (total_bernoulli m) (by simp) 0 fun s : Nat => (s : K)]
  simp [bernoulli, Lean.Grind.Semiring.natCast_one]

private theorem expectation_dot (a : Vec K n) :
    expectation [0, 1] (List.ofFn fun j => bernoulli (m j))
      (fun states => dot a fun j => (states.getD j 0 : Nat)) = dot a m := by
  simp only [dot]
  induction List.finRange n with
  | nil => exact expectation_const (total_bernoulli m) 0
  | cons j l ih => simp only [sum_cons, expectation_add, expectation_mul, expectation_state, ih]

end

/-- A slot is affine in the beliefs, so it is the mean of its values at certainty. -/
theorem Layer.message_implicitGraph (L : Layer K n d r) (a : Fin n → Fin 2 → Vec K n)
    (x : Input K n) (i : Fin n) (k : Fin 2) (s : Nat) :
    (L.implicitGraph a x.pointer).message x.belief i k s = bernoulli (L.slot (a i) x i k) s := by
  have const := expectation_const (total_bernoulli x.belief)
  have slot : expectation [0, 1] (List.ofFn fun j => bernoulli (x.belief j))
      (fun y => L.slot (a i) ⟨fun j => (y.getD j 0 : Nat), x.pointer⟩ i k) =
      L.slot (a i) x i k := by
    simp only [L.slot_eq_affine, expectation_add, expectation_mul, const, expectation_state,
      expectation_dot]
  have affine (p : K) :
      bernoulli p s = bernoulli 0 s + (bernoulli 1 s - bernoulli 0 s) * p := by
    unfold bernoulli
    split <;> clear slot const <;> grind
  simp only [WeightedGraph.message, implicitGraph]
  rw [expectation_congr fun y => affine (L.slot ..), expectation_add, const, expectation_mul, slot,
    ← affine]

/-- The sigmoid unit is a normalised product of powers. -/
theorem ffn_eq_normalise {w0 w1 b u0 u1 : K} (h0 : Uncertain u0) (h1 : Uncertain u1) :
    ffn w0 w1 b u0 u1 = exp b * (power u0 w0 * power u1 w1) /
      (power (1 - u0) w0 * power (1 - u1) w1 + exp b * (power u0 w0 * power u1 w1)) := by
  simp only [power, ← exp_add]
  rw [Lean.Grind.Semiring.add_comm (exp _)]
  apply odds_injective (sigmoid_uncertain _) (uncertain_div_add (exp_pos _) (exp_pos _))
  rw [odds_sigmoid, odds_div_add (exp_pos _) (exp_pos _), ← exp_sub, logit_eq_log_sub_log h0,
    logit_eq_log_sub_log h1]
  congr 1
  grind

end BPVerify
