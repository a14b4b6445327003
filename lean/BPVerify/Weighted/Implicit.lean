import BPVerify.Layer.Lemmas
import BPVerify.SumProduct.Assignments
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

/-- The mean of `f` over independent binary variables with beliefs `m`. -/
private def mean (m : Vec K n) (f : Assignment n → K) : K :=
  ∑ x ∈ (assignments (fun _ => 2) (List.finRange n) fun _ => 0), f x * ∏ j, bernoulli (m j) (x j)

private theorem mean_prod (m : Vec K n) (f : Fin n → Nat → K) :
    mean m (fun x => ∏ j, f j (x j)) = ∏ j, (f j 0 * (1 - m j) + f j 1 * m j) := by
  simp only [mean, ← prod_mul]
  rw [sum_assignments_prod (nodup_finRange n) fun j s => f j s * bernoulli (m j) s]
  simp [List.range_succ, bernoulli]

private theorem mean_add (m : Vec K n) (f g : Assignment n → K) :
    mean m (fun x => f x + g x) = mean m f + mean m g := by
  simp only [mean, Lean.Grind.Semiring.right_distrib, sum_add]

private theorem mean_smul (m : Vec K n) (c : K) (f : Assignment n → K) :
    mean m (fun x => c * f x) = c * mean m f := by
  simp only [mean, mul_assoc, mul_sum]

private theorem mean_const (m : Vec K n) (c : K) : mean m (fun _ => c) = c := by
  have one := mean_prod m fun _ _ => 1
  rw [prod_one, prod_eq_one (by clear one; grind)] at one
  simpa [one] using mean_smul m c fun _ => 1

private theorem mean_state (m : Vec K n) (k : Fin n) : mean m (fun x => x k) = m k := by
  have := mean_prod m fun j s => if j = k then s else 1
  simp only [prod_ite_eq] at this
  rw [this, ← prod_ite_eq k m]
  exact prod_congr fun j _ => by clear this; split <;> simp [Lean.Grind.Semiring.natCast_one]; grind

private theorem mean_dot (m a : Vec K n) : mean m (fun x => dot a fun j => x j) = dot a m := by
  simp only [mean, dot, sum_mul]
  rw [sum_comm]
  exact sum_congr fun j _ => (mean_smul m (a j) _).trans (congrArg _ (mean_state m j))

/-- A slot is affine in the beliefs, so it is the mean of its values at certainty. -/
theorem Layer.message_implicitGraph (L : Layer K n d r) (a : Fin n → Fin 2 → Vec K n)
    (x : Input K n) (i : Fin n) (k : Fin 2) (s : Nat) :
    (L.implicitGraph a x.pointer).message x.belief i k s = bernoulli (L.slot (a i) x i k) s := by
  have slot : mean x.belief (fun y => L.slot (a i) ⟨fun j => y j, x.pointer⟩ i k) =
      L.slot (a i) x i k := by
    simp only [L.slot_eq_affine, mean_add, mean_smul, mean_const, mean_state, mean_dot]
  have affine (p : K) :
      bernoulli p s = bernoulli 0 s + (bernoulli 1 s - bernoulli 0 s) * p := by
    unfold bernoulli
    split <;> clear slot <;> grind
  show mean x.belief (fun y => bernoulli (L.slot (a i) ⟨fun j => y j, x.pointer⟩ i k) s) = _
  rw [funext fun y => affine (L.slot ..), mean_add, mean_const, mean_smul, slot, ← affine]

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
