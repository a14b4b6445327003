import BPVerify.Belief.Pooling
import BPVerify.Export.Tag
import BPVerify.Relu.Lemmas

/-! # ReLU networks come close to the belief update, and never reach it -/

namespace BPVerify

variable {K : Type} [OrderedField K]

/-- No ReLU network, of any width or depth, equals updateBelief on all of [1/20, 19/20]². -/
@[proves "bp.relu_inexact"]
theorem not_relu_exact {f : K → K → K} (network : IsReluNetwork f) :
    ¬ ∀ a b, InRange a → InRange b → f a b = updateBelief a b := by
  intro exact
  obtain ⟨low, high, slope, offset, above, lt, below, affine⟩ :=
    network.affine_somewhere (3 / 4) (low := 1 / 20) (high := 19 / 20) (by clear exact; grind)
  -- On that stretch a line would equal 3t / (1 + 2t), which it can do at two points at most.
  have root (t : K) (ge : low ≤ t) (le : t ≤ high) :
      3 * t = (slope * t + offset) * (1 + 2 * t) := by
    have range : InRange t := ⟨Std.le_trans above ge, Std.le_trans le below⟩
    have other : InRange (3 / 4 : K) := by rw [inRange_iff]; clear exact affine; grind
    have := (exact t _ range other).symm.trans (affine t ge le)
    rw [updateBelief, div_eq_iff (agreement_pos range.uncertain other.uncertain)] at this
    clear exact affine
    grind
  clear exact affine
  have first := root low (Std.le_refl _) (Std.le_of_lt lt)
  have middle := root ((low + high) / 2) (by clear root first; grind) (by clear root first; grind)
  have last := root high (Std.le_of_lt lt) (Std.le_refl _)
  have apart := Std.ne_of_lt lt
  clear root above lt below
  grind

/-- For every N ≥ 1, some ReLU network is within 19/N of updateBelief on [1/20, 19/20]². -/
@[proves "bp.relu_inexact"]
theorem relu_approximates {N : Nat} (pos : 0 < N) : ∃ f : K → K → K, IsReluNetwork f ∧
    ∀ a b, InRange a → InRange b → |f a b - updateBelief a b| ≤ 19 / N := by
  obtain ⟨grid, range, near⟩ := exists_grid (K := K) pos
  -- The network is the maximum of cones that touch `updateBelief` from below at the grid points.
  obtain ⟨f, network, spec⟩ := IsReluNetwork.exists_max
    ((List.finRange (N + 1)).flatMap fun i => (List.finRange (N + 1)).map fun j => (i, j))
    fun p =>
      IsReluNetwork.cone (updateBelief (grid p.1) (grid p.2)) (100 / 19) (grid p.1) (grid p.2)
  refine ⟨f, network, fun a b ha hb => ?_⟩
  have slope (i j) := abs_le.mp (abs_updateBelief_sub_le ha (range i) hb (range j))
  have under : f a b ≤ updateBelief a b := by
    rcases (spec a b).2 with zero | ⟨p, _, cone⟩
    · exact zero ▸ Std.le_of_lt (ha.uncertain.updateBelief hb.uncertain).1
    · have := (slope p.1 p.2).1
      clear spec slope near range
      grind
  obtain ⟨i, nearA⟩ := near a ha
  obtain ⟨j, nearB⟩ := near b hb
  have over := (spec a b).1 (i, j) (by simp)
  have close := (slope i j).2
  have unit := div_pos (a := (1 : K)) (by clear spec slope near range; grind) (natCast_pos pos)
  rw [← mul_one (19 : K), ← Lean.Grind.Field.mul_div, abs_le]
  simp only at over
  generalize |a - grid i| = x, |b - grid j| = y, (1 / N : K) = step at *
  clear spec slope near range
  grind

end BPVerify
