import BPVerify.Certificate.Slots

/-!
# The checker is sound

`within_of_checks` is the theorem that every certificate applies.
-/

namespace BPVerify.Certificate

open Lean.Grind

variable {K : Type} [ExpField K] {n d r : Nat} (W : Weights n d r) {gap offset : Int}

theorem ofRat_slotBound (pos : 0 < W.scale) (T : Tables) :
    (ofRat (slotBound W T gap offset) : K) =
      W.unit K ^ 3 * (((offset + max (T.wobble W 0) (T.wobble W 1) : Int) : K) / 2 +
        (n - 1) * expNegBound (W.unit K ^ 4 * gap) *
          (max (T.exposure n 0) (T.exposure n 1) : Int)) := by
  have divide (k : Nat) (z : K) : z / (W.scale : K) ^ k = W.unit K ^ k * z := by
    rw [div_eq_iff (pow_pos (natCast_pos pos) k), mul_comm _ z, mul_assoc, ← CommSemiring.mul_pow,
      unit_mul_scale W pos, Semiring.one_pow, mul_one]
  simp only [slotBound, ofRat_div, ofRat_add, ofRat_mul, ofRat_sub, ofRat_pow, ofRat_intCast,
    ofRat_natCast, ofRat_ofNat, ofRat_expNegBound, divide]

/-- The bound at one token, given the targets that its heads lead with. -/
theorem output_near {x : Input K n} (valid : x.Valid) {i t0 t1 : Fin n} {bound : Rat}
    (leads : gap ≤ min (W.tables.lead W 0 i (x.pointer i 0) (x.pointer i 1) t0)
      (W.tables.lead W 1 i (x.pointer i 0) (x.pointer i 1) t1))
    (offsets : max (W.tables.stateOffset W 0 i (x.pointer i 0) (x.pointer i 1) t0 t1)
      (W.tables.stateOffset W 1 i (x.pointer i 0) (x.pointer i 1) t0 t1) ≤ offset)
    (found : errorBound W W.tables gap offset = some bound) :
    |(W.layer K).output softmax x i - updateBelief (x.belief t0) (x.belief t1)| ≤ ofRat bound := by
  obtain ⟨⟨pos, nonneg, small⟩, same⟩ := Option.ite_none_right_eq_some.mp found
  obtain rfl := Option.some.inj same
  have stray (h : Fin 2) (t : Fin n)
      (le : gap ≤ W.tables.lead W h i (x.pointer i 0) (x.pointer i 1) t) :
      1 - (W.layer K).attention softmax x i h t ≤ (n - 1) * expNegBound (W.unit K ^ 4 * gap) := by
    refine Std.le_trans (one_sub_softmax_le (peaks_of_le_lead W pos valid h t le)) ?_
    refine OrderedRing.mul_le_mul_of_nonneg_left (exp_neg_le_expNegBound ?_) ?_
    · exact mul_nonneg (Std.le_of_lt (pow_pos (unit_pos W pos) 4))
        (Ring.intCast_zero (α := K) ▸ cast_le nonneg)
    · have := natCast_add_one_le (K := K) i.pos
      rw [natCast_zero] at this
      clear found same small
      grind
  have near (s : Fin 2) : |(W.layer K).slot ((W.layer K).attention softmax x i) x i s -
      oriented ((W.layer K).weight s) (x.belief (if W.tables.head s = 0 then t0 else t1))| ≤
      ofRat (slotBound W W.tables gap offset) := by
    rw [ofRat_slotBound W pos]
    refine slot_near W pos valid (fun h => isDistribution_softmax _ i) s
      (stray 0 t0 (Int.le_min.mp leads).1) (stray 1 t1 (Int.le_min.mp leads).2) ?_ ?_ <;>
    rcases fin_two s with rfl | rfl <;> simp only [Fin.val_zero, Fin.val_one] <;> omega
  rw [← ofRat_le_ofRat (K := K)] at small
  simp only [ofRat_div, ofRat_ofNat] at small
  have result := abs_ffn_sub_updateBelief_le (b := (W.layer K).bias) (valid _) (valid _)
    (near 0) (near 1) small
  simp only [ofRat_readoutBound, ofRat_div, ofRat_intCast, ofRat_natCast]
  rcases head_cases W.tables with ⟨h0, h1⟩ | ⟨h0, h1⟩ <;>
    simp only [Fin.val_zero, Fin.val_one, h0, h1, Nat.reduceEqDiff, ↓reduceIte] at result
  · exact result
  · rw [updateBelief_comm]
    exact result

/-- If the checker's stages pass, then for all beliefs in range and every wiring, each output of
the layer is within the tolerance of `updateBelief` of the two pointed-to beliefs. -/
theorem within_of_checks (P : Projections) (T : Tables) (gap offset : Int) (top bottom : Nat)
    (queries : W.project.query = P.query) (keys : W.project.key = P.key)
    (throughs : W.project.through = P.through) (tabulated : W.tabulate P = T)
    (bounded : (errorBound W T gap offset).any (· ≤ (top : Rat) / bottom) = true)
    (tokens : ∀ i < n, gap ≤ T.gap W i ∧ T.offset W i ≤ offset)
    (x : Input K n) (valid : x.Valid) (i : Fin n) :
    |(W.layer K).output softmax x i - x.reference i| ≤ OfNat.ofNat top / OfNat.ofNat bottom := by
  have projected : W.project = P := by
    obtain ⟨_, _, _⟩ := P
    subst queries keys throughs
    rfl
  obtain rfl : W.tables = T := by rw [← tabulated, ← projected, Weights.tables]
  obtain ⟨bound, found, le⟩ := (Option.any_eq_true _ _).mp bounded
  rw [decide_eq_true_eq, ← ofRat_le_ofRat (K := K), ofRat_div, ofRat_natCast, ofRat_natCast,
    ← Semiring.ofNat_eq_natCast, ← Semiring.ofNat_eq_natCast] at le
  refine Std.le_trans ?_ le
  have ⟨gaps, offsets⟩ := tokens i i.isLt
  have gaps := Int.le_trans (Int.le_trans gaps (least_le _ (x.pointer i 0).isLt))
    (least_le _ (x.pointer i 1).isLt)
  have offsets := Int.le_trans (le_greatest _ (x.pointer i 0).isLt) offsets
  have offsets := Int.le_trans (le_greatest _ (x.pointer i 1).isLt) offsets
  simp only [Tables.withTargets] at gaps offsets
  split at gaps
  next order => exact output_near W valid gaps (by rwa [if_pos order] at offsets) found
  next order =>
    rw [Input.reference, updateBelief_comm]
    exact output_near W valid gaps (by rwa [if_neg order] at offsets) found

end BPVerify.Certificate
