import BPVerify.Attention.Lemmas
import BPVerify.Born.Defs
import BPVerify.Derive.Calculus

/-! # Lemmas on amplitudes, means over draws, and the slopes of softmax -/

namespace BPVerify.Born

section
variable {K : Type} [OrderedField K] {n shots : Nat} {p : Vec K n}

theorem normSq_mul (a b : Amplitude K) : (a.mul b).normSq = a.normSq * b.normSq := by
  simp only [Amplitude.mul, Amplitude.normSq]
  grobner

theorem normSq_ofReal (x : K) : (Amplitude.ofReal x).normSq = x * x := by
  simp [Amplitude.ofReal, Amplitude.normSq]

theorem born_nonneg (ψ : State K n) (i : Fin n) : 0 ≤ born ψ i := by
  have := mul_self_nonneg (ψ i).re
  have := mul_self_nonneg (ψ i).im
  rw [born, Amplitude.normSq]
  grind

theorem isPhase_one : (Amplitude.ofReal (1 : K)).IsPhase := by
  simp [Amplitude.IsPhase, normSq_ofReal]

theorem expectation_shots_const (h : IsDistribution p) (c : K) :
    expectation (List.finRange n) (.replicate shots p) (fun _ => c) = c :=
  expectation_const (fun _ mem => List.eq_of_mem_replicate mem ▸ h.total) c

theorem expectation_shots_sum (h : IsDistribution p) (v : Vec K n) :
    expectation (List.finRange n) (.replicate shots p) (fun draws => sum draws v) =
      shots * dot p v := by
  induction shots with
  | zero => simp [expectation]
  | succ shots ih =>
    simp only [List.replicate_succ, expectation, sum_cons, expectation_add,
      expectation_shots_const h, ih]
    rw [← dot, dot_add, h.dot_const, natCast_succ]
    grobner

/-- The variances of independent draws add. -/
theorem expectation_shots_square (h : IsDistribution p) (v : Vec K n) :
    expectation (List.finRange n) (.replicate shots p)
      (fun draws => (sum draws v - shots * dot p v) * (sum draws v - shots * dot p v)) =
      shots * (dot p (fun i => v i * v i) - dot p v * dot p v) := by
  induction shots with
  | zero => simp [expectation]
  | succ shots ih =>
    generalize mean : dot p v = m at ih ⊢
    have step (i : Fin n) : (expectation (List.finRange n) (.replicate shots p) fun rest =>
        (sum (i :: rest) v - (shots + 1 : Nat) * m) * (sum (i :: rest) v - (shots + 1 : Nat) * m)) =
        v i * v i + (-2 * m * v i + (m * m + shots * (dot p (fun i => v i * v i) - m * m))) := by
      rw [expectation_congr (g := fun rest => (sum rest v - shots * m) * (sum rest v - shots * m) +
        (2 * (v i - m) * sum rest v + (v i - m) * (v i - m - 2 * shots * m)))
        fun _ => by rw [sum_cons, natCast_succ]; clear ih mean; grobner,
        expectation_add, ih, expectation_add, expectation_mul, expectation_shots_sum h,
        expectation_shots_const h, mean]
      clear ih mean
      grobner
    simp only [List.replicate_succ, expectation, step]
    rw [← dot, dot_add, dot_add, dot_smul, h.dot_const, mean, natCast_succ]
    clear ih mean step
    grobner

theorem dot_frequency (draws : List (Fin n)) (v : Vec K n) :
    dot (frequency shots draws) v = 1 / (shots : K) * sum draws v := by
  have each (j : Fin n) : frequency shots draws j * v j =
      1 / (shots : K) * ∑ i ∈ draws, if j = i then v j else 0 := by
    rw [frequency, Lean.Grind.Field.div_eq_mul_inv, Lean.Grind.Field.div_eq_mul_inv, sum_mul,
      sum_mul, mul_sum]
    exact sum_congr fun i _ => by grind
  simp only [dot, each]
  rw [← mul_sum, sum_comm]
  simp only [sum_ite_eq]

theorem dot_indicator (p : Vec K n) (j : Fin n) : dot p (fun i => if i = j then 1 else 0) = p j :=
  (dot_comm _ _).trans ((single_dot j 1 p).trans (one_mul _))

end

variable {K : Type} [ExpField K] {n : Nat} {x : K}

theorem sqrt_mul_self (h : 0 ≤ x) : sqrt x * sqrt x = x := by
  rw [sqrt]
  split
  next pos => rw [← exp_add, show log x / 2 + log x / 2 = log x by grind, exp_log pos]
  next => grind

theorem isDistribution_maskedSoftmax (score : Vec K n) (live : Fin n → Prop) [DecidablePred live]
    {k : Fin n} (some : live k) : IsDistribution (maskedSoftmax (List.finRange n) live score) := by
  have nonneg (i : Fin n) : 0 ≤ if live i then exp (score i) else 0 := by
    split
    · exact exp_nonneg _
    · exact Std.le_refl _
  have pos := sum_pos (fun i _ => nonneg i) (List.mem_finRange k) (by simpa [some] using exp_pos _)
  constructor <;> simp only [maskedSoftmax_eq]
  · exact fun i => div_nonneg (nonneg i) pos
  · rw [← sum_div, div_eq_iff pos, one_mul]

theorem born_encode {p : Vec K n} {phase : State K n} (nonneg : ∀ i, 0 ≤ p i)
    (unit : ∀ i, (phase i).IsPhase) : born (encode p phase) = p := by
  funext i
  rw [born, encode, normSq_mul, unit i, normSq_ofReal, sqrt_mul_self (nonneg i), one_mul]

theorem born_normalise {ψ : State K n} (pos : 0 < ∑ j, born ψ j) (i : Fin n) :
    born (normalise ψ) i = born ψ i / ∑ j, born ψ j := by
  rw [born, normalise, normSq_mul, normSq_ofReal, div_mul_div, sqrt_mul_self (Std.le_of_lt pos),
    one_mul, Lean.Grind.Field.mul_div, mul_one]
  rfl

theorem softmax_mul_exp (score : Vec K n) (j k : Fin n) :
    softmax score j * exp (score k - score j) = softmax score k := by
  rw [softmax_eq, softmax_eq, Lean.Grind.Field.div_mul, ← exp_add,
    show score j + (score k - score j) = score k by grind]

theorem softmax_sub_le (score : Vec K n) (j k : Fin n) {r : K} (nonneg : 0 ≤ r)
    (close : score j - score k ≤ r) : softmax score j - softmax score k ≤ r := by
  have tangent := one_add_le_exp (score k - score j)
  have first := mul_le_mul_of_nonneg_left (show 1 - r ≤ exp (score k - score j) by grind)
    (Std.le_of_lt (softmax_pos score j))
  have second := mul_le_mul_of_nonneg_right ((isDistribution_softmax score j).le_one j) nonneg
  rw [softmax_mul_exp] at first
  grind

open Derive

/-- The scores, with score `k` moved by `t`. -/
def nudge (score : Vec K n) (k : Fin n) (t : K) : Vec K n := fun j => score j + single k 1 j * t

theorem nudge_zero (score : Vec K n) (k : Fin n) : nudge score k 0 = score := by
  funext j
  simp [nudge]

theorem hasDeriv_of_eq {f : K → K} {a b : K} (h : HasDeriv f a x) (eq : a = b) : HasDeriv f b x :=
  eq ▸ h

theorem hasDeriv_sum {ι : Type} (l : List ι) {f : ι → K → K} {slope : ι → K}
    (h : ∀ i, HasDeriv (f i) (slope i) x) : HasDeriv (fun t => ∑ i ∈ l, f i t) (sum l slope) x := by
  induction l with
  | nil => exact .const 0 x
  | cons i l ih => exact (h i).add ih

theorem hasDeriv_softmax (score : Vec K n) (k j : Fin n) :
    HasDeriv (fun t => softmax (nudge score k t) j)
      (softmax score j * (single k 1 j - softmax score k)) 0 := by
  have weight (i : Fin n) :
      HasDeriv (fun t => exp (nudge score k t i)) (single k 1 i * exp (score i)) 0 :=
    hasDeriv_of_eq ((HasDeriv.const (score i) 0).add
      ((HasDeriv.const (single k 1 i) 0).mul (.id 0))).exp (by simp [mul_comm])
  refine hasDeriv_of_eq ((weight j).div (hasDeriv_sum (List.finRange n) weight)
    (Std.ne_of_lt (sum_exp_pos _ j)).symm) ?_
  rw [nudge_zero, ← dot, single_dot]
  simp only [softmax_eq, Lean.Grind.Field.div_eq_mul_inv]
  generalize (∑ k, exp (score k))⁻¹ = r
  grobner

end BPVerify.Born
