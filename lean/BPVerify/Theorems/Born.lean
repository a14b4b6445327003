import BPVerify.Belief.Sigmoid
import BPVerify.Born.Lemmas
import BPVerify.Export.Tag

/-! # Softmax and the Born rule -/

namespace BPVerify.Born

section
variable {K : Type} [OrderedField K] {n shots : Nat} {p : Vec K n}

/-- The Born probabilities of a state of norm one are non-negative and sum to one. -/
@[proves "born.born_simplex"]
theorem isDistribution_born {ψ : State K n} (unit : ∑ i, (ψ i).normSq = 1) :
    IsDistribution (born ψ) := ⟨born_nonneg ψ, unit⟩

/-- Multiplying a state by one phase changes no Born probability. -/
@[proves "born.global_phase"]
theorem born_global_phase {u : Amplitude K} (unit : u.IsPhase) (ψ : State K n) :
    born (fun i => u.mul (ψ i)) = born ψ := by
  funext i
  rw [born, normSq_mul, unit, one_mul, born]

/-- For ρ = |ψ⟩⟨ψ| and P = |k⟩⟨k|, Tr(ρP) is the real number |ψₖ|². -/
@[proves "born.density"]
theorem trace_density_projector (ψ : State K n) (k : Fin n) :
    traceMul (density ψ) (projector k) = .ofReal (born ψ k) := by
  have pick (f : Fin n → Fin n → K) (zero : ∀ i j, ¬ (j = k ∧ i = k) → f i j = 0) :
      (∑ i, ∑ j, f i j) = f k k := by
    rw [sum_eq_single (nodup_finRange n) (List.mem_finRange k)
        fun i _ ne => sum_eq_zero fun j _ => zero i j (ne ·.2),
      sum_eq_single (nodup_finRange n) (List.mem_finRange k) fun j _ ne => zero k j (ne ·.1)]
  ext <;> simp only [traceMul, Amplitude.total] <;>
    rw [pick _ fun i j off => by simp [projector, off, Amplitude.mul, Amplitude.ofReal]] <;>
    simp [projector, density, born, Amplitude.mul, Amplitude.ofReal, Amplitude.conj,
      Amplitude.normSq] <;> grobner

/-- Sampled attention is unbiased: weighting values by the frequencies of N ≥ 1 draws from p gives,
in the mean, the values weighted by p. -/
@[proves "born.sampling"]
theorem sampled_unbiased (h : IsDistribution p) (some : 0 < shots) (value : Vec K n) :
    expectation (List.finRange n) (.replicate shots p)
      (fun draws => dot (frequency shots draws) value) = dot p value := by
  simp only [dot_frequency]
  rw [expectation_mul, expectation_shots_sum h, ← mul_assoc, div_mul_cancel 1 (natCast_pos some),
    one_mul]

/-- The mean squared error of a frequency from N draws is p(1 − p)/N, so its root falls as 1/√N. -/
@[proves "born.shot_error"]
theorem frequency_variance (h : IsDistribution p) (some : 0 < shots) (j : Fin n) :
    expectation (List.finRange n) (.replicate shots p)
      (fun draws => (frequency shots draws j - p j) * (frequency shots draws j - p j)) =
      shotVariance (p j) shots := by
  have total := expectation_shots_square (shots := shots) h fun i => if i = j then 1 else 0
  have square (i : Fin n) : (if i = j then 1 else 0) * (if i = j then 1 else 0) =
      if i = j then (1 : K) else 0 := by split <;> simp
  simp only [square, dot_indicator] at total
  have inverse := Lean.Grind.Field.mul_inv_cancel (Std.ne_of_lt (natCast_pos (K := K) some)).symm
  simp only [shotVariance, frequency, Lean.Grind.Field.div_eq_mul_inv]
  generalize (shots : K)⁻¹ = r at inverse ⊢
  rw [expectation_congr (g := fun d => r * r * (((∑ i ∈ d, if i = j then 1 else 0) - shots * p j) *
    ((∑ i ∈ d, if i = j then 1 else 0) - shots * p j))) fun _ => by clear total; grobner,
    expectation_mul, total]
  clear total
  grobner

private theorem smoothed_total_pos {count : Vec K n} (nonneg : ∀ i, 0 ≤ count i) {α : K}
    (pos : 0 < α) (j : Fin n) : 0 < (∑ k, count k) + n * α := by
  have := sum_nonneg (l := List.finRange n) fun i _ => nonneg i
  have := mul_pos (natCast_pos (K := K) j.pos) pos
  grind

/-- After α > 0 is added to each count, every outcome, seen or not, has positive probability. So
logarithms and the KL divergence stay finite. -/
@[proves "born.smoothing"]
theorem smoothed_pos {count : Vec K n} (nonneg : ∀ i, 0 ≤ count i) {α : K} (pos : 0 < α)
    (j : Fin n) : 0 < smoothed (count j) (∑ k, count k) n α :=
  div_pos (by have := nonneg j; grind) (smoothed_total_pos nonneg pos j)

/-- The smoothed frequencies are a distribution. -/
@[proves "born.smoothing"]
theorem isDistribution_smoothed {count : Vec K n} (nonneg : ∀ i, 0 ≤ count i) {α : K} (pos : 0 < α)
    (j : Fin n) : IsDistribution fun i => smoothed (count i) (∑ k, count k) n α := by
  refine ⟨fun i => Std.le_of_lt (smoothed_pos nonneg pos i), ?_⟩
  simp only [smoothed]
  rw [← sum_div, sum_add, sum_const, List.length_finRange,
    div_eq_iff (smoothed_total_pos nonneg pos j), one_mul]

end

variable {K : Type} [ExpField K] {n shots : Nat} {phase : State K n} {T : K}

attribute [proves "born.simplex", proves "head.simplex"] isDistribution_softmax
attribute [proves "born.shift"] softmax_add_const

/-- The state with amplitudes √softmax(z), under any phases, has Born probabilities softmax(z). So
its squared norm, which is their sum, is one. -/
@[proves "born.exact"]
theorem born_softmax (score : Vec K n) (unit : ∀ i, (phase i).IsPhase) :
    born (encode (softmax score) phase) = softmax score :=
  born_encode (fun j => Std.le_of_lt (softmax_pos score j)) unit

/-- If a mask leaves some position live, the masked softmax is the Born distribution of its
state. -/
@[proves "born.mask"]
theorem born_masked (score : Vec K n) (live : Fin n → Prop) [DecidablePred live] {k : Fin n}
    (some : live k) (unit : ∀ i, (phase i).IsPhase) :
    let p := maskedSoftmax (List.finRange n) live score
    born (encode p phase) = p :=
  born_encode (isDistribution_maskedSoftmax score live some).nonneg unit

/-- A masked position has amplitude zero. -/
@[proves "born.mask"]
theorem encode_masked (score : Vec K n) (live : Fin n → Prop) [DecidablePred live] {j : Fin n}
    (masked : ¬ live j) :
    encode (maskedSoftmax (List.finRange n) live score) phase j = .ofReal 0 := by
  simp [encode, maskedSoftmax, masked, sqrt, Std.lt_irrefl, Amplitude.mul, Amplitude.ofReal]

/-- A vector with a non-zero entry, divided by its norm, is a state of norm one. -/
@[proves "born.amplitude_encoding"]
theorem isDistribution_normalise {ψ : State K n} {k : Fin n} (nonzero : ψ k ≠ .ofReal 0) :
    IsDistribution (born (normalise ψ)) := by
  have entry : 0 < born ψ k := Std.not_le.mp fun small => nonzero (by
    have := mul_self_nonneg (ψ k).re
    have := mul_self_nonneg (ψ k).im
    rw [born, Amplitude.normSq] at small
    have zero {x : K} (h : x * x = 0) : x = 0 := by grind
    exact Amplitude.ext (zero (by grind)) (zero (by grind)))
  have pos := sum_pos (fun i _ => born_nonneg ψ i) (List.mem_finRange k) entry
  refine ⟨born_nonneg _, ?_⟩
  simp only [born_normalise pos]
  rw [← sum_div, div_eq_iff pos, one_mul]

/-- If no two scores differ by more than R, softmax at temperature T is within R/T of 1/n. -/
@[proves "born.temperature_high"]
theorem softmax_hot {score : Vec K n} {spread : K} (close : ∀ j k, score j - score k ≤ spread)
    (pos : 0 < T) (j : Fin n) : |softmax (tempered T score) j - 1 / (n : K)| ≤ hotBound spread T := by
  have near (j k : Fin n) := softmax_sub_le (tempered T score) j k (r := spread / T)
    (div_nonneg (by have := close j j; grind) pos) (by
      rw [le_div_iff pos, Lean.Grind.Ring.sub_eq_add_neg, Lean.Grind.Semiring.right_distrib,
        Lean.Grind.Ring.neg_mul, tempered, tempered, div_mul_cancel _ pos, div_mul_cancel _ pos,
        ← Lean.Grind.Ring.sub_eq_add_neg]
      exact close j k)
  have total := (isDistribution_softmax (tempered T score) j).total
  rw [hotBound]
  generalize softmax (tempered T score) = p, spread / T = r at near total ⊢
  have above := sum_le_sum (l := List.finRange n) (f := p) (g := fun _ => p j + r)
    fun k _ => by have := near k j; clear near; grind
  have below := sum_le_sum (l := List.finRange n) (g := p) (f := fun _ => p j - r)
    fun k _ => by have := near j k; clear near; grind
  rw [total, sum_const, List.length_finRange, mul_comm] at above below
  rw [← div_le_iff (natCast_pos j.pos)] at above
  rw [← le_div_iff (natCast_pos j.pos)] at below
  generalize 1 / (n : K) = u at above below ⊢
  clear near close
  grind

/-- Where scores tie there is no one largest. Two tied scores each keep weight ½ at every
temperature. -/
@[qualifies "born.temperature_low"]
theorem not_one_hot_of_tie (z T : K) (j : Fin 2) : softmax (tempered T fun _ => z) j = 1 / 2 := by
  have pos := exp_pos (z / T)
  simp only [softmax_eq, tempered, sum_fin_two]
  generalize exp (z / T) = w at pos ⊢
  grind

/-- If one score leads all others by Δ, the others together have weight at most (n − 1)·exp(−Δ/T)
at temperature T. -/
theorem softmax_cold {score : Vec K n} {top : Fin n} {gap : K} (h : Peaks score top gap)
    (pos : 0 < T) : 1 - softmax (tempered T score) top ≤ coldBound (n : K) gap T :=
  one_sub_softmax_le fun j ne => by
    rw [tempered, tempered, le_div_iff pos, Lean.Grind.Semiring.right_distrib, div_mul_cancel _ pos,
      div_mul_cancel _ pos]
    exact h j ne

/-- For any scores, ties included: as the temperature falls to zero, so does the weight of each
token that another outscores. -/
@[proves "born.temperature_low"]
theorem softmax_cold_of_lt {score : Vec K n} {j k : Fin n} (below : score j < score k)
    (pos : 0 < T) : softmax (tempered T score) j ≤ T / (score k - score j) := by
  have gap : 0 < score k - score j := by grind
  refine Std.le_trans (softmax_le_exp_sub _ j k) ?_
  have tangent := mul_le_mul_of_nonneg_right
    (exp_mul_one_sub_le (score j / T - score k / T)) (Std.le_of_lt pos)
  have small := mul_pos (exp_pos (score j / T - score k / T)) pos
  have first := div_mul_cancel (score j) pos
  have second := div_mul_cancel (score k) pos
  rw [le_div_iff gap, tempered, tempered]
  generalize exp (score j / T - score k / T) = w at *
  generalize score j / T = a, score k / T = b at *
  rw [show w * (1 - (a - b)) * T = w * T + w * (b * T - a * T) by grobner, first, second] at tangent
  clear first second
  grind

/-- So if one score is the largest, its weight tends to one: it lacks at most a constant times the
temperature. -/
@[proves "born.temperature_low"]
theorem softmax_tends_one_hot {score : Vec K n} {top : Fin n}
    (largest : ∀ j, j ≠ top → score j < score top) :
    ∃ C : K, ∀ T, 0 < T → 1 - softmax (tempered T score) top ≤ C * T := by
  refine ⟨∑ j, if j = top then 0 else 1 / (score top - score j), fun T pos => ?_⟩
  have rest := (isDistribution_softmax (tempered T score) top).dot_ite top 0 1
  rw [zero_add, sub_zero, mul_one] at rest
  rw [← rest, sum_mul]
  refine sum_le_sum fun j _ => ?_
  by_cases same : j = top
  · simp [same, Std.le_refl]
  · simpa [same, Lean.Grind.Field.div_mul] using softmax_cold_of_lt (largest j same) pos

/-- Softmax of two scores is the sigmoid of their difference. -/
theorem softmax_two (score : Vec K 2) : softmax score 0 = sigmoid (score 0 - score 1) := by
  have total := (isDistribution_softmax score 0).total
  rw [sum_fin_two, ← softmax_mul_exp score 0 1] at total
  rw [sigmoid, show -(score 0 - score 1) = score 1 - score 0 by grind, eq_comm,
    div_eq_iff (by have := exp_pos (score 1 - score 0); clear total; grind)]
  grobner

/-- Multiply the states of two beliefs entry by entry, under any phases, and normalise. The Born
probability of the result is updateBelief of the two. -/
theorem born_product {a b : K} (ha : Uncertain a) (hb : Uncertain b) {u v : State K 2}
    (hu : ∀ i, (u i).IsPhase) (hv : ∀ i, (v i).IsPhase) :
    born (normalise fun i => (encode (pair a (1 - a)) u i).mul (encode (pair b (1 - b)) v i)) 0 =
      updateBelief a b := by
  have nonneg {c : K} (h : Uncertain c) (i : Fin 2) : 0 ≤ pair c (1 - c) i := by
    grind [pair, Uncertain]
  have each (i : Fin 2) :
      born (fun i => (encode (pair a (1 - a)) u i).mul (encode (pair b (1 - b)) v i)) i =
        pair a (1 - a) i * pair b (1 - b) i := by
    rw [born, normSq_mul, ← born, ← born, born_encode (nonneg ha) hu, born_encode (nonneg hb) hv]
  rw [born_normalise (by rw [sum_fin_two, each, each]; exact agreement_pos ha hb), sum_fin_two,
    each, each]
  rfl

/-- Where the analogy ends. The states (1, 1)/√2 and (1, −1)/√2 both have Born probabilities
(½, ½), yet after a Hadamard gate outcome 0 is certain for one and impossible for the other. -/
@[proves "born.interference"]
theorem interference : ∃ ψ φ : State K 2, born ψ = (fun _ => 1 / 2) ∧ born φ = (fun _ => 1 / 2) ∧
    born (hadamard ψ) 0 = 1 ∧ born (hadamard φ) 0 = 0 := by
  have root := sqrt_mul_self (x := (1 / 2 : K)) (by grind)
  refine ⟨fun _ => .ofReal (sqrt (1 / 2)), pair (.ofReal (sqrt (1 / 2))) (.ofReal (-sqrt (1 / 2))),
    funext fun _ => (normSq_ofReal _).trans root, funext fun i => ?_, ?_, ?_⟩
  · rw [born, pair]
    split <;> rw [normSq_ofReal] <;> grind
  all_goals
    rw [born, hadamard, normSq_mul, normSq_ofReal, root]
    simp [pair, Amplitude.ofReal, Amplitude.normSq]
    grind

open Derive in
/-- One measurement passes no gradient: drawn by comparing a uniform number u with its probability,
the outcome has slope 0 in the score wherever it does not jump. -/
@[proves "born.gradients"]
theorem measurement_slope (score : Vec K n) (k : Fin n) {u : K} (ne : u ≠ softmax score k) :
    HasDeriv (fun t => if u < softmax (nudge score k t) k then (1 : K) else 0) 0 0 := by
  have near := (hasDeriv_softmax score k k).tends |u - softmax score k| (by grind)
  refine (Tends.const 0).congr (near.mono fun t _ close => ?_) rfl
  simp only [nudge_zero] at close ⊢
  have same : u < softmax (nudge score k t) k ↔ u < softmax score k := by clear near; grind
  simp only [same, Lean.Grind.AddCommGroup.sub_self, zero_div]

open Derive in
/-- The mean of sampled attention has the slope of matrix attention, Σⱼ pⱼ(δⱼₖ − pₖ)·vⱼ in score
k. -/
@[proves "born.gradients"]
theorem sampled_slope (score value : Vec K n) (k : Fin n) (some : 0 < shots) :
    HasDeriv (fun t => expectation (List.finRange n) (.replicate shots (softmax (nudge score k t)))
        fun draws => dot (frequency shots draws) value)
      (∑ j, softmax score j * (single k 1 j - softmax score k) * value j) 0 := by
  simp only [sampled_unbiased (isDistribution_softmax _ k) some]
  exact hasDeriv_sum _ fun j =>
    hasDeriv_of_eq ((hasDeriv_softmax score k j).mul (.const (value j) 0)) (by simp)

end BPVerify.Born
