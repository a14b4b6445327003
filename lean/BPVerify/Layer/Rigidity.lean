import BPVerify.Layer.Lemmas

/-!
# Lemmas for uniqueness

An affine map that scales log-odds must be the identity or the complement, and a product of two
scalars cannot peak at three places.
-/

namespace BPVerify

variable {K : Type}

/-- With scores `query i * key j`, three queries cannot each strictly prefer their own key. -/
theorem not_three_peaks [OrderedField K] {n : Nat} (three : 3 ≤ n) (query key : Vec K n) :
    ¬ ∀ i j, j ≠ i → query i * key j < query i * key i := by
  intro peak
  have extreme (i : Fin n) : (∀ j, j ≠ i → key j < key i) ∨ ∀ j, j ≠ i → key i < key j := by
    rcases Std.le_total (a := 0) (b := query i) with sign | sign
    · exact .inl fun j ne => Std.not_le.mp fun le =>
        Std.not_lt.mpr (mul_le_mul_of_nonneg_left le sign) (peak i j ne)
    · exact .inr fun j ne => Std.not_le.mp fun le =>
        Std.not_lt.mpr (Lean.Grind.OrderedRing.mul_le_mul_of_nonpos_left le sign) (peak i j ne)
  obtain ⟨a, b, c, ab, ac, bc⟩ : ∃ a b c : Fin n, a ≠ b ∧ a ≠ c ∧ b ≠ c :=
    ⟨⟨0, by omega⟩, ⟨1, by omega⟩, ⟨2, by omega⟩, by simp⟩
  have ha := (extreme a).imp (fun h => And.intro (h b ab.symm) (h c ac.symm))
    fun h => And.intro (h b ab.symm) (h c ac.symm)
  have hb := (extreme b).imp (fun h => And.intro (h a ab) (h c bc.symm))
    fun h => And.intro (h a ab) (h c bc.symm)
  have hc := (extreme c).imp (fun h => And.intro (h a ac) (h b bc))
    fun h => And.intro (h a ac) (h b bc)
  clear peak extreme
  grind

variable [ExpField K] {w g o c : K}

/-- Log-odds are in arithmetic progression exactly when the odds are in geometric progression. -/
private theorem logit_progression {p q r : K} (hp : Uncertain p) (hq : Uncertain q)
    (hr : Uncertain r) :
    logit p + logit r = logit q + logit q ↔
      p * r * ((1 - q) * (1 - q)) = q * q * ((1 - p) * (1 - r)) := by
  refine Iff.trans ⟨congrArg exp, exp_injective⟩ ?_
  rw [exp_add, exp_add, exp_logit hp, exp_logit hq, exp_logit hr, odds, odds, odds, div_mul_div,
    div_mul_div, div_eq_div_iff (mul_pos hp.one_sub.1 hr.one_sub.1)
      (mul_pos hq.one_sub.1 hq.one_sub.1)]

/-- A clamped affine map that is injective on the range is not clamped inside it. -/
private theorem clamp_inactive
    (injective : ∀ s t, InRange s → InRange t → clamp (g * s + o) = clamp (g * t + o) → s = t)
    {t : K} (inside : 1 / 20 < t ∧ t < 19 / 20) : clamp (g * t + o) = g * t + o := by
  have range : InRange t := by rw [inRange_iff]; clear injective; grind
  have low := mt (injective (1 / 20) t inRange_low range) (by clear injective; grind)
  have high := mt (injective (19 / 20) t inRange_high range) (by clear injective; grind)
  have between : g * (1 / 20) + o ≤ g * t + o ∧ g * t + o ≤ g * (19 / 20) + o ∨
      g * (19 / 20) + o ≤ g * t + o ∧ g * t + o ≤ g * (1 / 20) + o := by
    clear injective low high
    rcases Std.le_total (a := 0) (b := g) with sign | sign
    · have := mul_le_mul_of_nonneg_left (Std.le_of_lt inside.1) sign
      have := mul_le_mul_of_nonneg_left (Std.le_of_lt inside.2) sign
      grind
    · have := Lean.Grind.OrderedRing.mul_le_mul_of_nonpos_left (Std.le_of_lt inside.1) sign
      have := Lean.Grind.OrderedRing.mul_le_mul_of_nonpos_left (Std.le_of_lt inside.2) sign
      grind
  have := clampMargin_lt (K := K)
  generalize g * (1 / 20) + o = a, g * (19 / 20) + o = b, g * t + o = u at low high between ⊢
  clear injective inside range
  grind [clamp]

/-- The slot `g t + o`, read with weight `w`, gives `logit t` up to a constant only if it is `t`
read with weight 1, or `1 - t` read with weight -1. -/
theorem slot_rigid (h : ∀ t, InRange t → w * logit (clamp (g * t + o)) = logit t + c) :
    c = 0 ∧ (g = 1 ∧ o = 0 ∧ w = 1 ∨ g = -1 ∧ o = 1 ∧ w = -1) := by
  have injective (s t : K) (hs : InRange s) (ht : InRange t)
      (same : clamp (g * s + o) = clamp (g * t + o)) : s = t :=
    logit_injective hs.uncertain ht.uncertain (by have := same ▸ h s hs; have := h t ht; grind)
  have point (t : K) (inside : 1 / 20 < t ∧ t < 19 / 20) :
      Uncertain t ∧ Uncertain (g * t + o) ∧ w * logit (g * t + o) = logit t + c := by
    have range : InRange t := ⟨Std.le_of_lt inside.1, Std.le_of_lt inside.2⟩
    rw [← clamp_inactive injective inside]
    exact ⟨range.uncertain, clamp_uncertain _, h t range⟩
  clear h injective
  obtain ⟨t1, u1, e1⟩ := point (1 / 3) (by clear point; grind)
  obtain ⟨t2, u2, e2⟩ := point (1 / 2) (by clear point; grind)
  obtain ⟨t3, u3, e3⟩ := point (2 / 3) (by clear point; grind)
  obtain ⟨t4, u4, e4⟩ := point (4 / 5) (by clear point; grind)
  clear point
  have apart : logit (2 / 3 : K) ≠ logit (1 / 2) := mt (logit_injective t3 t2) (by grind)
  have cancel {a b : K} (scaled : w * a = w * b) : a = b := by
    have : w ≠ 0 := by rintro rfl; rw [zero_mul] at e2 e3; grind
    clear e1 e2 e3 e4 apart
    grind
  have slope : g ≠ 0 := by rintro rfl; rw [zero_mul] at e2 e3; grind
  have first := (logit_progression u1 u2 u3).mp (cancel (by
    have := (logit_progression t1 t2 t3).mpr (by clear e1 e2 e3 e4 apart cancel; grind)
    simp only [Lean.Grind.Semiring.left_distrib, e1, e2, e3]
    clear e1 e2 e3 e4 apart cancel
    grind))
  have second := (logit_progression u2 u3 u4).mp (cancel (by
    have := (logit_progression t2 t3 t4).mpr (by clear e1 e2 e3 e4 apart cancel first; grind)
    simp only [Lean.Grind.Semiring.left_distrib, e2, e3, e4]
    clear e1 e2 e3 e4 apart cancel first
    grind))
  clear cancel e1 e4
  have centred : o = (1 - g) / 2 := by clear second e2 e3 apart; grind
  have unit : g = 1 ∨ g = -1 := by
    clear first e2 e3 apart
    have : (g - 1) * (g + 1) = 0 := by grind
    have := Lean.Grind.Field.of_mul_eq_zero this
    grind
  clear first second
  rw [show g * (1 / 2) + o = 1 / 2 by clear e2 e3 apart; grind, logit_half] at e2
  rw [logit_half] at apart
  rcases unit with rfl | rfl
  · rw [show 1 * (2 / 3) + o = 2 / 3 by clear e2 e3 apart; grind] at e3
    grind
  · rw [show -1 * (2 / 3) + o = 1 - 2 / 3 by clear e2 e3 apart; grind, logit_one_sub t3] at e3
    grind

/-- Two slots, each fed by one token, add up to the log-odds of two different tokens only if they
are fed by those tokens and each is rigid. -/
theorem slots_rigid {n : Nat} {w g o : Vec K 2} {b : K} (token : Fin 2 → Fin n) {p q : Fin n}
    (distinct : p ≠ q)
    (h : ∀ m : Vec K n, (∀ j, InRange (m j)) →
      w 0 * logit (clamp (g 0 * m (token 0) + o 0)) +
        w 1 * logit (clamp (g 1 * m (token 1) + o 1)) + b = logit (m p) + logit (m q)) :
    (token 0 = p ∧ token 1 = q ∨ token 0 = q ∧ token 1 = p) ∧ b = 0 ∧
      ∀ s, g s = 1 ∧ o s = 0 ∧ w s = 1 ∨ g s = -1 ∧ o s = 1 ∧ w s = -1 := by
  let term (s : Fin 2) (t : K) := w s * logit (clamp (g s * t + o s))
  have centre : term 0 (1 / 2) + term 1 (1 / 2) + b = 0 := by
    simpa only [logit_half, add_zero] using h (fun _ => 1 / 2) fun _ => inRange_half
  have vary (k : Fin n) (pointed : k = p ∨ k = q) (t : K) (range : InRange t) :
      term 0 (if token 0 = k then t else 1 / 2) + term 1 (if token 1 = k then t else 1 / 2) + b =
        logit t := by
    refine (h (contrast k t (1 / 2)) (inRange_contrast k range inRange_half)).trans ?_
    rcases pointed with rfl | rfl <;> simp [contrast, distinct, distinct.symm, logit_half]
  have read (k : Fin n) (pointed : k = p ∨ k = q) : token 0 = k ∨ token 1 = k := by
    refine Classical.byContradiction fun missed => ?_
    have := vary k pointed _ inRange_high
    rw [if_neg (missed ∘ .inl), if_neg (missed ∘ .inr), centre] at this
    exact logit_high_ne_zero this.symm
  have order : token 0 = p ∧ token 1 = q ∨ token 0 = q ∧ token 1 = p := by
    have := read p (.inl rfl)
    have := read q (.inr rfl)
    omega
  have first := slot_rigid (w := w 0) (g := g 0) (o := o 0) (c := term 0 (1 / 2)) fun t range => by
    have := vary (token 0) (by omega) t range
    rw [if_pos rfl, if_neg (by omega)] at this
    show term 0 t = _
    clear_value term
    clear h vary read
    grind
  have second := slot_rigid (w := w 1) (g := g 1) (o := o 1) (c := term 1 (1 / 2)) fun t range => by
    have := vary (token 1) (by omega) t range
    rw [if_pos rfl, if_neg (by omega)] at this
    show term 1 t = _
    clear_value term
    clear h vary read first
    grind
  rw [first.1, second.1, zero_add, zero_add] at centre
  exact ⟨order, centre, Fin.forall_fin_two.mpr ⟨first.2, second.2⟩⟩

end BPVerify
