import BPVerify.Errors.Birkhoff
import BPVerify.SumProduct.Messages

/-! # Distances add along a path and over a product, and bound differences of probabilities -/

namespace BPVerify

variable {K ι : Type} [ExpField K] {k s : Nat} {e e' : K} {p q r : Nat → K}

theorem log_prod {l : List ι} {f : ι → K} (pos : ∀ i ∈ l, 0 < f i) :
    log (prod l f) = ∑ i ∈ l, log (f i) := by
  rw [← log_exp (sum l _), exp_sum, prod_congr fun i hi => exp_log (pos i hi)]

theorem total_pos (pos : ∀ s < k, 0 < p s) (lt : s < k) : 0 < sum (List.range k) p :=
  sum_pos_of_pos (List.mem_range.mpr lt) fun t mem => pos t (List.mem_range.mp mem)

theorem log_normalise (pos : ∀ s < k, 0 < p s) (lt : s < k) :
    log (normalise k p s) = log (p s) - log (sum (List.range k) p) :=
  log_div (pos s lt) (total_pos pos lt)

namespace Close

theorem refl (pos : ∀ s < k, 0 < p s) : Close k 0 p p := ⟨pos, pos, fun _ _ _ _ => by grind⟩

theorem symm (h : Close k e p q) : Close k e q p :=
  ⟨h.right_pos, h.left_pos, fun s hs t ht => by have := h.le t ht s hs; grind⟩

theorem mono (h : Close k e p q) (le : e ≤ e') : Close k e' p q :=
  ⟨h.left_pos, h.right_pos, fun s hs t ht => Std.le_trans (h.le s hs t ht) le⟩

theorem trans (h : Close k e p q) (h' : Close k e' q r) : Close k (e + e') p r :=
  ⟨h.left_pos, h'.right_pos, fun s hs t ht => by
    have := h.le s hs t ht
    have := h'.le s hs t ht
    grind⟩

theorem nonneg (h : Close k e p q) (lt : s < k) : 0 ≤ e := by
  have := h.le s lt s lt
  grind

theorem congr {p' q' : Nat → K} (h : Close k e p q) (left : ∀ s < k, p' s = p s)
    (right : ∀ s < k, q' s = q s) : Close k e p' q' :=
  ⟨fun s hs => left s hs ▸ h.left_pos s hs, fun s hs => right s hs ▸ h.right_pos s hs,
    fun s hs t ht => by rw [left s hs, left t ht, right s hs, right t ht]; exact h.le s hs t ht⟩

theorem of_forall_add (h : ∀ δ, 0 < δ → Close k (e + δ) p q) : Close k e p q :=
  have some := h 1 Lean.Grind.OrderedRing.zero_lt_one
  ⟨some.left_pos, some.right_pos, fun s hs t ht =>
    le_of_forall_le_add fun δ pos => (h δ pos).le s hs t ht⟩

/-- Positive weights are a finite distance apart. -/
theorem exists_of_pos (hp : ∀ s < k, 0 < p s) (hq : ∀ s < k, 0 < q s) : ∃ e, Close k e p q := by
  obtain ⟨R, _, bound⟩ := exists_common_bound (l := List.range k)
    (P := fun s R => |log (p s) - log (q s)| ≤ R) (fun _ _ _ le h => Std.le_trans h le)
    fun _ _ => ⟨_, Std.le_refl _⟩
  refine ⟨2 * R, hp, hq, fun s hs t ht => ?_⟩
  have := bound s (List.mem_range.mpr hs)
  have := bound t (List.mem_range.mpr ht)
  clear bound hp hq
  grind

theorem normalise_left (h : Close k e p q) : Close k e (normalise k p) q where
  left_pos s lt := div_pos (h.left_pos s lt) (total_pos h.left_pos lt)
  right_pos := h.right_pos
  le s hs t ht := by
    have := h.le s hs t ht
    rw [log_normalise h.left_pos hs, log_normalise h.left_pos ht]
    grind

protected theorem normalise (h : Close k e p q) : Close k e (normalise k p) (normalise k q) :=
  h.normalise_left.symm.normalise_left.symm

protected theorem prod {l : List ι} {e : ι → K} {p q : ι → Nat → K}
    (h : ∀ i ∈ l, Close k (e i) (p i) (q i)) :
    Close k (sum l e) (fun s => ∏ i ∈ l, p i s) (fun s => ∏ i ∈ l, q i s) where
  left_pos s lt := prod_pos fun i hi => (h i hi).left_pos s lt
  right_pos s lt := prod_pos fun i hi => (h i hi).right_pos s lt
  le s hs t ht := by
    rw [log_prod fun i hi => (h i hi).left_pos s hs, log_prod fun i hi => (h i hi).left_pos t ht,
      log_prod fun i hi => (h i hi).right_pos s hs, log_prod fun i hi => (h i hi).right_pos t ht]
    simp only [← sum_sub]
    exact sum_le_sum fun i hi => (h i hi).le s hs t ht

theorem normalise_sub_le (h : Close k e p q) (lt : s < k) :
    normalise k p s - normalise k q s ≤ quarterTanh e := by
  have rows : RowsWithin (List.range k) e p q := by
    refine ⟨by simpa using h.left_pos, by simpa using h.right_pos, fun i hi j hj => ?_⟩
    have := h.le i (List.mem_range.mp hi) j (List.mem_range.mp hj)
    grind
  have picks (w : Nat → K) :
      normalise k w s = mean (List.range k) w fun t => if s = t then 1 else 0 := by
    simp only [mean, mul_comm (w _), boole_mul, sum_range_ite lt, normalise]
  rw [picks, picks]
  exact rows.mean_sub_le (List.mem_range.mpr lt) fun _ _ => by split <;> grind

/-- Distributions within `e` of each other differ by at most `tanh (e / 4)` in each probability. -/
theorem abs_normalise_sub_le (h : Close k e p q) (lt : s < k) :
    |normalise k p s - normalise k q s| ≤ quarterTanh e := by
  have := h.normalise_sub_le lt
  have := h.symm.normalise_sub_le lt
  grind

theorem normalise_eq (h : Close k 0 p q) (lt : s < k) : normalise k p s = normalise k q s := by
  have := h.abs_normalise_sub_le lt
  have := quarterTanh_le_self (Std.le_refl (0 : K))
  grind

end Close
end BPVerify
