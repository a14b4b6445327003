import BPVerify.Born.Lemmas
import BPVerify.Decoding.Lemmas
import BPVerify.Export.Tag

/-! # The output layer: decoding and the training loss -/

namespace BPVerify.Decoding

open Born

section
variable {K : Type} [OrderedField K] {n k : Nat} {score p : Vec K n} {P : K}

private theorem ones (_ : Fin n) : (0 : K) ≤ 1 := by grind

/-- Rescaling the kept tokens, each by the same factor, gives a distribution. -/
@[proves "head.top_k"]
theorem isDistribution_restrict {kept : Fin n → Prop} [DecidablePred kept] (nonneg : ∀ i, 0 ≤ p i)
    (pos : 0 < mass p kept) : IsDistribution (restrict p kept) := by
  refine ⟨fun j => div_nonneg (by have := nonneg j; grind) pos, ?_⟩
  simp only [restrict]
  rw [← sum_div, div_eq_iff pos, one_mul, mass]

/-- Top-k keeps any token that scores at least as high as a kept one. -/
@[proves "head.top_k"]
theorem topK_of_le {i j : Fin n} (kept : TopK k score j) (le : score j ≤ score i) : TopK k score i :=
  Std.lt_of_le_of_lt (mass_mono ones fun _ above => Std.lt_of_le_of_lt le above) kept

/-- Top-k keeps at least k tokens, ties or not. -/
@[proves "head.top_k"]
theorem le_topK (enough : k ≤ n) : k ≤ ((List.finRange n).filter (TopK k score ·)).length := by
  have := (strict_above score).le_mass (t := (k : K)) (P := TopK k score) ones
    (by simpa [sum_const] using natCast_le enough) fun _ => id
  rw [mass_one] at this
  exact Nat.le_of_not_lt fun less => by have := natCast_add_one_le (K := K) less; grind

/-- With k = 1, top-k keeps just the top scores. -/
@[proves "head.top_k"]
theorem topK_one (j : Fin n) : TopK 1 score j ↔ ∀ i, score i ≤ score j := by
  rw [TopK, Lean.Grind.Semiring.natCast_one]
  refine ⟨fun kept i => Std.not_lt.mp fun above => ?_, fun top => ?_⟩
  · have := mass_add_le (P := fun _ => False) (Q := fun i => score j < score i) (ones (K := K))
      nofun id above
    rw [mass_of_none fun _ => id, zero_add] at this
    exact Std.not_le.mpr kept this
  · rw [mass_of_none fun i => Std.not_lt.mpr (top i)]
    grind

/-- Top-k keeps more than k tokens only if two of them tie for its last place, where no k tokens
are the likeliest. -/
@[proves "head.top_k"]
theorem tie_of_lt_topK (more : k < ((List.finRange n).filter (TopK k score ·)).length) :
    ∃ last other, other ≠ last ∧ score other = score last ∧ TopK k score last ∧
      ∀ i, TopK k score i → ¬ score i < score last := by
  obtain ⟨j, mem⟩ := List.exists_mem_of_length_pos (Nat.zero_lt_of_lt more)
  obtain ⟨last, kept, least⟩ := (strict_above score).flip.exists_first (S := TopK k score)
    (of_decide_eq_true (List.mem_filter.mp mem).2)
  refine ⟨last, Classical.byContradiction fun none => ?_⟩
  have alone (i) (ne : i ≠ last) (tie : score i = score last) := none ⟨i, ne, tie, kept, least⟩
  clear none
  have bound := mass_le_add (P := TopK k score) (Q := fun i => score last < score i) (ones (K := K))
    last fun i hi ne => by have := least i hi; have := alone i ne; clear least alone; grind
  rw [mass_one] at bound
  have := Std.le_trans (natCast_add_one_le (K := K) more) bound
  rw [TopK] at kept
  clear least alone bound
  grind

private theorem mass_ahead_lt (pos : 0 < P) {j : Fin n} (kept : TopP P p j) :
    mass p (Ahead p · j) < P := kept.elim id fun first => by rwa [mass_of_none first]

/-- For P > 0, top-p keeps a run of the likeliest tokens. -/
@[proves "head.top_p"]
theorem topP_of_ahead (h : IsDistribution p) (pos : 0 < P) {i j : Fin n} (before : Ahead p i j)
    (kept : TopP P p j) : TopP P p i :=
  .inl (Std.lt_of_le_of_lt (mass_mono h.nonneg fun _ => ((strict_ahead p).trans · before))
    (mass_ahead_lt pos kept))

/-- For P ≤ 1, the probability of the tokens that top-p keeps reaches P. -/
@[proves "head.top_p"]
theorem le_mass_topP (h : IsDistribution p) (le : P ≤ 1) : P ≤ mass p (TopP P p) :=
  (strict_ahead p).le_mass h.nonneg (h.total ▸ le) fun _ => .inl

/-- Without the last of them it does not. -/
@[proves "head.top_p"]
theorem mass_topP_lt (h : IsDistribution p) (pos : 0 < P) {last : Fin n} (kept : TopP P p last)
    (least : ∀ i, TopP P p i → ¬ Ahead p last i) : mass p (TopP P p) < P + p last := by
  have bound := mass_le_add (P := TopP P p) (Q := (Ahead p · last)) h.nonneg last
    fun i hi ne => by have := least i hi; clear least hi kept; grind
  exact Std.lt_of_le_of_lt bound
    ((Lean.Grind.OrderedAdd.add_lt_left_iff _).mp (mass_ahead_lt pos kept))

/-- A greater P keeps more. -/
theorem topP_mono {Q : K} (le : P ≤ Q) {j : Fin n} (kept : TopP P p j) : TopP Q p j :=
  kept.imp_left (Std.lt_of_lt_of_le · le)

/-- At P = 0, top-p keeps the first token alone. -/
theorem topP_zero (h : IsDistribution p) (j : Fin n) : TopP 0 p j ↔ ∀ i, ¬ Ahead p i j :=
  or_iff_right (Std.not_lt.mpr (mass_nonneg h.nonneg))

/-- At P = 1, top-p keeps every token that is possible. -/
theorem topP_one (h : IsDistribution p) {j : Fin n} (pos : 0 < p j) : TopP 1 p j := by
  have := mass_add_le (P := (Ahead p · j)) (Q := fun _ => True) h.nonneg (fun _ _ => trivial)
    ((strict_ahead p).irrefl j) trivial
  rw [mass_of_forall (P := fun _ => True) fun _ => trivial, h.total] at this
  exact .inl (by grind)

/-- Greedy decoding can miss the likeliest sequence: token 0 is the likelier first step, yet every
sequence that starts with it is less likely than (1, 0). -/
@[proves "head.greedy"]
theorem greedy_misses : ∃ (first : Vec K 2) (next : Fin 2 → Vec K 2), IsDistribution first ∧
    (∀ i, IsDistribution (next i)) ∧ first 1 < first 0 ∧
    ∀ j, first 0 * next 0 j < first 1 * next 1 0 := by
  have two {a : K} (low : 0 ≤ a) (high : a ≤ 1) : IsDistribution (pair a (1 - a)) :=
    ⟨by grind [pair], by rw [sum_fin_two]; grind [pair]⟩
  refine ⟨pair (3 / 5) (1 - 3 / 5), pair (pair (1 / 2) (1 - 1 / 2)) (pair (9 / 10) (1 - 9 / 10)),
    two (by grind) (by grind), fun i => ?_, by grind [pair], fun j => ?_⟩
  · rcases fin_two i with rfl | rfl <;> exact two (by grind) (by grind)
  · rcases fin_two j with rfl | rfl <;> simp [pair] <;> grind

/-- With smoothing 0 ≤ ε ≤ 1, the target is a distribution. -/
@[proves "head.label_smoothing"]
theorem isDistribution_smoothTarget {ε : K} (nonneg : 0 ≤ ε) (le : ε ≤ 1) (label : Fin n) :
    IsDistribution fun j => smoothTarget (single label 1 j) ε n := by
  have size := natCast_pos (K := K) label.pos
  have share := div_nonneg nonneg size
  have whole := div_mul_cancel ε size
  simp only [smoothTarget]
  generalize ε / (n : K) = r at share whole ⊢
  refine ⟨fun j => by clear whole; simp only [single]; split <;> simp <;> grind, ?_⟩
  rw [sum_add, ← mul_sum, (isDistribution_single label).total, sum_const, List.length_finRange]
  grobner

/-- With smoothing 0 < ε ≤ ½ over two or more tokens, the target gives the correct token more than
½ and less than 1. -/
@[proves "head.label_smoothing"]
theorem smoothTarget_between {ε : K} (pos : 0 < ε) (le : ε ≤ 1 / 2) (two : 1 < n) :
    1 / 2 < smoothTarget 1 ε n ∧ smoothTarget 1 ε n < 1 := by
  have size := natCast_pos (K := K) (Nat.zero_lt_of_lt two)
  have share := div_pos pos size
  have small : ε / (n : K) < ε := by
    have := natCast_add_one_le (K := K) two
    rw [Lean.Grind.Semiring.natCast_one] at this
    simpa [div_lt_iff size] using mul_lt_mul_of_pos_left (show (1 : K) < n by grind) pos
  simp only [smoothTarget]
  generalize ε / (n : K) = r at share small ⊢
  grind

end

variable {K : Type} [ExpField K] {n : Nat} {S T : K}

/-- A larger logit has a larger probability, and conversely. -/
@[proves "head.order"]
theorem softmax_lt_iff (score : Vec K n) (i j : Fin n) :
    softmax score i < softmax score j ↔ score i < score j := by
  rw [softmax_eq, softmax_eq, div_lt_iff (sum_exp_pos score i),
    div_mul_cancel _ (sum_exp_pos score i), exp_lt_exp]

/-- Temperature keeps the order of the tokens, so it changes neither the greedy choice nor top-k. -/
theorem tempered_lt_iff (pos : 0 < T) (score : Vec K n) (i j : Fin n) :
    softmax (tempered T score) i < softmax (tempered T score) j ↔ score i < score j := by
  rw [softmax_lt_iff, tempered, tempered, div_lt_iff pos, div_mul_cancel _ pos]

/-- For temperatures 0 < S ≤ T, the top token is at least as likely at S as at T. -/
@[proves "head.temperature"]
theorem top_antitone (pos : 0 < S) (le : S ≤ T) {score : Vec K n} {top : Fin n}
    (best : ∀ j, score j ≤ score top) :
    softmax (tempered T score) top ≤ softmax (tempered S score) top := by
  have hot := Std.lt_of_lt_of_le pos le
  rw [softmax_eq, softmax_eq, div_le_div_iff (sum_exp_pos _ top) (sum_exp_pos _ top), mul_sum,
    mul_sum]
  refine sum_le_sum fun j _ => ?_
  have slower := (div_le_div_iff (a := score top - score j) (c := score top - score j) hot pos).mpr
    (mul_le_mul_of_nonneg_left le (by have := best j; clear best; grind))
  rw [← exp_add, ← exp_add, exp_le_exp]
  simp only [tempered, Lean.Grind.Field.div_eq_mul_inv] at slower ⊢
  generalize S⁻¹ = s, T⁻¹ = t at slower ⊢
  clear best
  grind

open Derive in
/-- The slope of cross-entropy in logit k is pₖ − yₖ, for any target distribution y. -/
theorem hasDeriv_crossEntropy {target : Vec K n} (h : IsDistribution target) (score : Vec K n)
    (k : Fin n) : HasDeriv (fun t => crossEntropy target (nudge score k t))
      (entropySlope (softmax score k) (target k)) 0 := by
  have each (j : Fin n) : HasDeriv (fun t => -target j * log (softmax (nudge score k t) j))
      (target j * softmax score k - single k 1 j * target j) 0 := by
    refine hasDeriv_of_eq ((HasDeriv.const (-target j) 0).mul
      ((hasDeriv_softmax score k j).log (softmax_pos _ j))) ?_
    rw [nudge_zero, ← mul_assoc (1 / _), div_mul_cancel 1 (softmax_pos score j)]
    grobner
  refine hasDeriv_of_eq (hasDeriv_sum _ each) ?_
  rw [sum_sub, ← sum_mul, h.total, ← dot, single_dot, one_mul, one_mul, entropySlope]

open Derive in
/-- With two or more tokens, cross-entropy falls in the correct token's logit and rises in every
other. So a step down the gradient raises the first and lowers the rest. -/
@[proves "head.cross_entropy"]
theorem crossEntropy_signs (score : Vec K n) {label other : Fin n} (ne : other ≠ label) :
    deriv (fun t => crossEntropy (single label 1) (nudge score label t)) 0 < 0 ∧
      0 < deriv (fun t => crossEntropy (single label 1) (nudge score other t)) 0 := by
  have simplex := isDistribution_softmax score label
  have both := mass_add_le (P := (· = label)) (Q := fun _ => True) simplex.nonneg
    (fun _ _ => trivial) ne trivial
  rw [mass_of_forall (P := fun _ => True) fun _ => trivial, simplex.total, mass, sum_ite_eq] at both
  have := softmax_pos score other
  simp only [(hasDeriv_crossEntropy (isDistribution_single label) score _).deriv_eq, entropySlope,
    single]
  grind

end BPVerify.Decoding
