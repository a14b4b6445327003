import BPVerify.Belief.Pooling
import BPVerify.Relu.Defs

/-! # ReLU networks are affine in places, and closed under maxima -/

namespace BPVerify

variable {K : Type} [OrderedField K] {f g : K → K → K}

/-- An affine map keeps its sign on one half of any interval. -/
private theorem relu_affine_on_half (slope offset : K) {low high : K} (lt : low < high) :
    ∃ low' high' slope' offset' : K, low ≤ low' ∧ low' < high' ∧ high' ≤ high ∧
      ∀ t, low' ≤ t → t ≤ high' → relu (slope * t + offset) = slope' * t + offset' := by
  obtain ⟨mid, left, right⟩ : ∃ mid, low < mid ∧ mid < high := ⟨(low + high) / 2, by grind⟩
  rcases Std.le_total (a := 0) (b := slope) with sign | sign <;>
    rcases Std.le_total (a := 0) (b := slope * mid + offset) with side | side
  · refine ⟨mid, high, slope, offset, Std.le_of_lt left, right, Std.le_refl _, fun t le _ => ?_⟩
    have := mul_le_mul_of_nonneg_left le sign
    grind [relu]
  · refine ⟨low, mid, 0, 0, Std.le_refl _, left, Std.le_of_lt right, fun t _ le => ?_⟩
    have := mul_le_mul_of_nonneg_left le sign
    grind [relu]
  · refine ⟨low, mid, slope, offset, Std.le_refl _, left, Std.le_of_lt right, fun t _ le => ?_⟩
    have := Lean.Grind.OrderedRing.mul_le_mul_of_nonpos_left le sign
    grind [relu]
  · refine ⟨mid, high, 0, 0, Std.le_of_lt left, right, Std.le_refl _, fun t le _ => ?_⟩
    have := Lean.Grind.OrderedRing.mul_le_mul_of_nonpos_left le sign
    grind [relu]

namespace IsReluNetwork

/-- With its second input fixed, a network is affine on some part of every interval. -/
theorem affine_somewhere (h : IsReluNetwork f) (b : K) {low high : K} (lt : low < high) :
    ∃ low' high' slope offset : K, low ≤ low' ∧ low' < high' ∧ high' ≤ high ∧
      ∀ t, low' ≤ t → t ≤ high' → f t b = slope * t + offset := by
  induction h generalizing low high with
  | affine u v c => exact ⟨low, high, u, v * b + c, Std.le_refl _, lt, Std.le_refl _, by grind⟩
  | combine u v _ _ first second =>
    obtain ⟨_, _, s, o, above, lt, below, hf⟩ := first lt
    obtain ⟨l, h, s', o', above', lt, below', hg⟩ := second lt
    refine ⟨l, h, u * s + v * s', u * o + v * o', Std.le_trans above above', lt,
      Std.le_trans below' below, fun t ge le => ?_⟩
    simp only [hf t (Std.le_trans above' ge) (Std.le_trans le below'), hg t ge le]
    clear first second hf hg
    grind
  | relu _ inner =>
    obtain ⟨_, _, s, o, above, lt, below, hf⟩ := inner lt
    obtain ⟨l, h, s', o', above', lt, below', half⟩ := relu_affine_on_half s o lt
    refine ⟨l, h, s', o', Std.le_trans above above', lt, Std.le_trans below' below,
      fun t ge le => ?_⟩
    simp only [hf t (Std.le_trans above' ge) (Std.le_trans le below'), half t ge le]

theorem congr (h : IsReluNetwork f) (same : ∀ a b, f a b = g a b) : IsReluNetwork g :=
  (funext fun a => funext (same a)) ▸ h

theorem abs (h : IsReluNetwork f) : IsReluNetwork fun a b => |f a b| :=
  (combine 2 (-1) h.relu h).congr (by grind [BPVerify.relu])

/-- A cone with its tip at `(p, q)`. -/
theorem cone (height slope p q : K) :
    IsReluNetwork fun a b => height - slope * (|a - p| + |b - q|) := by
  have first := ((affine 1 0 (-p)).congr (g := fun a _ => a - p) (by grind)).abs
  have second := ((affine 0 1 (-q)).congr (g := fun _ b => b - q) (by grind)).abs
  refine (combine 1 (-slope) (affine 0 0 height) (combine 1 1 first second)).congr fun a b => ?_
  generalize |a - p| = x, |b - q| = y
  grind

/-- The maximum of zero and of finitely many networks is a network. -/
theorem exists_max {ι : Type} (items : List ι) {part : ι → K → K → K}
    (h : ∀ i, IsReluNetwork (part i)) : ∃ f, IsReluNetwork f ∧ ∀ a b : K,
      (∀ i ∈ items, part i a b ≤ f a b) ∧ (f a b = 0 ∨ ∃ i ∈ items, f a b = part i a b) := by
  induction items with
  | nil => exact ⟨_, affine 0 0 0, by simp⟩
  | cons i rest ih =>
    obtain ⟨f, network, spec⟩ := ih
    refine ⟨fun a b => if f a b ≤ part i a b then part i a b else f a b,
      (combine 1 1 network (combine 1 (-1) (h i) network).relu).congr ?_, fun a b => ?_⟩
    · clear spec
      grind [BPVerify.relu]
    · have := spec a b
      clear spec
      grind

end IsReluNetwork

/-- Every number from 0 to `N` is within 1 of a whole number in that range. -/
private theorem exists_natCast_near (N : Nat) {t : K} (nonneg : 0 ≤ t) (le : t ≤ N) :
    ∃ k : Nat, k ≤ N ∧ |t - k| ≤ 1 := by
  induction N with
  | zero => exact ⟨0, Nat.le_refl 0, by simp only [natCast_zero] at le ⊢; grind⟩
  | succ N ih =>
    by_cases below : t ≤ N
    · exact (ih below).imp fun _ h => ⟨Nat.le_succ_of_le h.1, h.2⟩
    · exact ⟨N, Nat.le_succ N, by rw [natCast_succ] at le; clear ih; grind⟩

/-- `N + 1` evenly spaced points cover the task's range. -/
theorem exists_grid {N : Nat} (pos : 0 < N) : ∃ grid : Fin (N + 1) → K,
    (∀ i, InRange (grid i)) ∧ ∀ a, InRange a → ∃ i, |a - grid i| ≤ 9 / 10 * (1 / N) := by
  have count : (0 : K) < N := natCast_pos pos
  have whole := div_mul_cancel 1 count
  have step := Std.le_of_lt (div_pos (a := (1 : K)) (by clear whole; grind) count)
  generalize (1 / N : K) = h at whole step
  refine ⟨fun i => 1 / 20 + 9 / 10 * (h * i.val), fun i => ?_, fun a range => ?_⟩
  · have := mul_nonneg step (natCast_nonneg i.val)
    have := whole ▸ mul_le_mul_of_nonneg_left (natCast_le (Nat.le_of_lt_succ i.isLt)) step
    simp only [inRange_iff]
    clear whole
    generalize h * (i.val : K) = t at *
    grind
  · obtain ⟨t, rfl, nonneg, le⟩ : ∃ t : K, a = 1 / 20 + 9 / 10 * t ∧ 0 ≤ t ∧ t ≤ 1 :=
      ⟨10 / 9 * (a - 1 / 20), by rw [inRange_iff] at range; clear whole; grind⟩
    obtain ⟨k, fits, near⟩ := exists_natCast_near N (mul_nonneg (Std.le_of_lt count) nonneg)
      (by simpa using mul_le_mul_of_nonneg_left le (Std.le_of_lt count))
    have scaled := abs_mul_le (Std.le_of_eq (abs_of_nonneg step)) near
    rw [show h * (N * t - k) = h * N * t - h * k by clear whole; grind, whole] at scaled
    refine ⟨⟨k, Nat.lt_succ_of_le fits⟩, ?_⟩
    simp only [abs_le] at scaled ⊢
    clear whole near
    generalize h * (k : K) = point at *
    grind

end BPVerify
