import BPVerify.Belief.Slope
import BPVerify.Export.Tag
import BPVerify.Layer.WitnessLemmas

/-!
# A part that is nearly right has nearly the BP weights

Every hypothesis concerns beliefs in the task's range alone. In each theorem `ε` is the error of
that one part, and not of the layer's output.
-/

namespace BPVerify

variable {K : Type} {n d r : Nat}

/-- Under perfect routing and with two or more tokens, let slot s be within ε of the belief that
pointer s points to, on every input. Then its gain is within 20ε/9 of 1, and its coefficients of
other beliefs and its offset are within 20ε/9 of 0. -/
@[corrects "bp.uniqueness_intermediate"]
theorem transport_stable [OrderedField K] (L : Layer K n d r) (two : 2 ≤ n) (s : Fin 2) {ε : K}
    (close : ∀ (x : Input K n) i, x.Valid → |L.slot (x.routing i) x i s - x.pointed i s| ≤ ε) :
    |L.gain s s - 1| ≤ 20 / 9 * ε ∧
      |L.gain s (1 - s)| ≤ 20 / 9 * ε ∧ |L.selfGain s| ≤ 20 / 9 * ε ∧
      ∀ (x : Input K n) i, |L.offset (x.routing i) x.pointer i s| ≤ 20 / 9 * ε := by
  obtain ⟨a, b, ne⟩ : ∃ a b : Fin n, b ≠ a := ⟨⟨0, by omega⟩, ⟨1, by omega⟩, by simp⟩
  -- Raising the belief of token `a` alone, from one end of the range to the other, isolates the
  -- coefficients of whatever sits on `a`.
  have probe (i own other : Fin n) : |(if i = a then L.selfGain s else 0) +
      (if own = a then L.gain s s - 1 else 0) + if other = a then L.gain s (1 - s) else 0| ≤
        20 / 9 * ε := by
    let wiring (_ : Fin n) (h : Fin 2) := if h = s then own else other
    have low := close ⟨contrast a (1 / 20) (1 / 2), wiring⟩ i
      (inRange_contrast a inRange_low inRange_half)
    have high := close ⟨contrast a (19 / 20) (1 / 2), wiring⟩ i
      (inRange_contrast a inRange_high inRange_half)
    rw [L.slot_routing_own] at low high
    unfold Input.routing at low high
    simp only [Input.pointed, contrast, abs_le] at low high ⊢
    generalize L.offset _ _ i s = rest at low high
    simp only [wiring, if_true, if_neg (show 1 - s ≠ s by omega)] at low high
    clear close wiring
    by_cases hi : i = a <;> by_cases hown : own = a <;> by_cases hother : other = a <;>
      simp only [hi, hown, hother, if_true, if_false] at low high ⊢ <;> grind
  refine ⟨by simpa [ne] using probe b a b, by simpa [ne] using probe b b a,
    by simpa [ne] using probe a b b, fun x i => ?_⟩
  have low := close ⟨fun _ => 1 / 20, x.pointer⟩ i fun _ => inRange_low
  have high := close ⟨fun _ => 19 / 20, x.pointer⟩ i fun _ => inRange_high
  rw [L.slot_routing_own] at low high
  unfold Input.routing at low high ⊢
  simp only [Input.pointed, abs_le] at low high ⊢
  generalize L.offset _ _ i s = rest at low high ⊢
  clear close probe
  grind

variable [ExpField K] {ε : K}

/-- For ε ≤ 1/20: if σ(w₀·logit a + w₁·logit b + c) is within ε of updateBelief(a, b) for all a
and b in [1/20, 19/20], then w₀ and w₁ are within 7ε of 1, and c is within 7ε of 0. -/
@[corrects "bp.uniqueness"]
theorem ffn_stable {w0 w1 c : K} (small : ε ≤ 1 / 20)
    (close : ∀ a b, InRange a → InRange b → |ffn w0 w1 c a b - updateBelief a b| ≤ ε) :
    |w0 - 1| ≤ 7 * ε ∧ |w1 - 1| ≤ 7 * ε ∧ |c| ≤ 7 * ε := by
  obtain ⟨first, bias⟩ := ffn_stable_left (w0 := w0) (w1 := w1) (c := c) small fun a ha => by
    simpa only [updateBelief_half] using close a _ ha inRange_half
  obtain ⟨second, _⟩ := ffn_stable_left (w0 := w1) (w1 := w0) (c := c) small fun b hb => by
    have := close _ b inRange_half hb
    rwa [updateBelief_comm, updateBelief_half, ffn_swap] at this
  exact ⟨first, second, bias⟩

/-- Let a softmax head copy one token's belief to within ε, for all beliefs in [1/20, 19/20]. Put
that belief at one end of the range and all others at the other end. Then at most 10ε/9 of the
head's attention is off that token. -/
@[corrects "bp.uniqueness_routing"]
theorem routing_stable (L : Layer K n d r) (wiring : Fin n → Fin 2 → Fin n) (i target : Fin n)
    (h : Fin 2)
    (copies : ∀ m : Vec K n, (∀ j, InRange (m j)) →
      |dot (L.attention softmax ⟨m, wiring⟩ i h) m - m target| ≤ ε)
    {m : Vec K n}
    (ends : m = contrast target beliefLow beliefHigh ∨ m = contrast target beliefHigh beliefLow) :
    1 - L.attention softmax ⟨m, wiring⟩ i h target ≤ 10 / 9 * ε := by
  have average (on off : K) : dot (L.attention softmax ⟨m, wiring⟩ i h) (contrast target on off) =
      on + (1 - L.attention softmax ⟨m, wiring⟩ i h target) * (off - on) :=
    (isDistribution_softmax _ i).dot_ite target on off
  have close := copies m (by
    rcases ends with rfl | rfl
    · exact inRange_contrast target inRange_low inRange_high
    · exact inRange_contrast target inRange_high inRange_low)
  generalize L.attention softmax ⟨m, wiring⟩ i h = a at average close
  clear copies
  rcases ends with rfl | rfl <;>
    rw [average, contrast, if_pos rfl, beliefLow, beliefHigh] at close <;> clear average <;> grind

/-- If, besides, the head's query and key ignore the beliefs, then at most 10ε/9 of its attention
is off that token on every input with this wiring. -/
@[corrects "bp.uniqueness_routing"]
theorem routing_stable_of_blind (L : Layer K n d r) (x : Input K n) (i target : Fin n) (h : Fin 2)
    (query : ∀ row, dot (L.query h row) L.belief = 0) (key : ∀ row, dot (L.key h row) L.belief = 0)
    (copies : ∀ m : Vec K n, (∀ j, InRange (m j)) →
      |dot (L.attention softmax ⟨m, x.pointer⟩ i h) m - m target| ≤ ε) :
    1 - L.attention softmax x i h target ≤ 10 / 9 * ε := by
  have := routing_stable L x.pointer i target h copies (.inl rfl)
  rw [Layer.attention, L.score_eq_of_blind query key] at this ⊢
  exact this

/-- For scores that depend on the beliefs, no such bound holds on every input. For any ε > 0, some
head copies to within ε everywhere, yet has half its attention off target where beliefs agree. -/
theorem not_routing_stable_everywhere (pos : 0 < ε) (wiring : Fin 2 → Fin 2 → Fin 2) :
    ∃ L : Layer K 2 8 2,
      (∀ m : Vec K 2, (∀ j, InRange (m j)) →
        |dot (L.attention softmax ⟨m, wiring⟩ 0 0) m - m 0| ≤ ε) ∧
      L.attention softmax ⟨fun _ => beliefHigh, wiring⟩ 0 0 0 = 1 / 2 := by
  refine ⟨wanderingHead (1 / ε), fun m range => ?_, ?_⟩
  · have leak := softmax_le_exp_sub ((wanderingHead (1 / ε)).score ⟨m, wiring⟩ 0 0) 1 0
    rw [wanderingHead_score] at leak
    rw [Layer.attention, softmax_dot_sub, abs_mul, abs_of_nonneg (Std.le_of_lt (softmax_pos _ _))]
    refine Std.le_trans (mul_le_mul leak (d := 19 / 10 - m 0 - m 1) ?_
      (Std.le_of_lt (softmax_pos _ _)) (abs_nonneg _)) ?_
    · have := inRange_iff.mp (range 0)
      have := inRange_iff.mp (range 1)
      clear leak
      grind
    · have tangent := mul_le_mul_of_nonneg_right
        (exp_mul_one_sub_le (1 / ε * (m 0 + m 1 - 19 / 10))) (Std.le_of_lt pos)
      have := mul_pos (exp_pos (1 / ε * (m 0 + m 1 - 19 / 10))) pos
      generalize exp (1 / ε * (m 0 + m 1 - 19 / 10)) = e at *
      have whole := div_mul_cancel 1 pos
      generalize 1 / ε = β at tangent whole
      rw [show e * (1 - β * (m 0 + m 1 - 19 / 10)) * ε =
        e * ε + e * (19 / 10 - m 0 - m 1) * (β * ε) by clear leak; grind, whole] at tangent
      clear leak whole
      grind
  · have tie := wanderingHead_score ⟨fun _ => beliefHigh, wiring⟩ (1 / ε) 0
    rw [Layer.attention, softmax_eq, div_eq_iff (sum_exp_pos _ 0), sum_fin_two]
    generalize (wanderingHead (1 / ε)).score _ 0 0 = score at tie
    generalize 1 / ε = β at tie
    rw [show score 1 = score 0 by simp only [beliefHigh] at tie; grind]
    grind

end BPVerify
