import BPVerify.Algebra.ExpLog
import BPVerify.Rewrite.Defs
import BPVerify.SumProduct.Messages

/-! # Raising the zeros of the tables to a small floor moves the marginals little -/

namespace BPVerify

variable {K ι : Type} [OrderedField K] {V F : Nat} {δ : K}

theorem prod_le_prod {l : List ι} {f g : ι → K} (nonneg : ∀ i, 0 ≤ f i) (le : ∀ i, f i ≤ g i) :
    prod l f ≤ prod l g := by
  induction l with
  | nil => exact Std.le_refl _
  | cons i l ih => exact mul_le_mul (le i) ih (nonneg i) (prod_nonneg fun j _ => nonneg j)

/-- Adding `extra` to a total and `more` of that to its part moves their ratio by little. -/
private theorem abs_ratio_sub_le {part total more extra : K} (pos : 0 < total)
    (within : 0 ≤ part ∧ part ≤ total) (added : 0 ≤ more ∧ more ≤ extra) :
    |(part + more) / (total + extra) - part / total| ≤ extra / total := by
  have larger : 0 < total + extra := by grind
  have new := div_mul_cancel (part + more) larger
  have old := div_mul_cancel part pos
  have bound := div_mul_cancel extra pos
  have nonneg : 0 ≤ (part + more) / (total + extra) := div_nonneg (by grind) larger
  have small : (part + more) / (total + extra) ≤ 1 := (div_le_iff larger).mpr (by grind)
  generalize (part + more) / (total + extra) = p, part / total = q, extra / total = e at *
  have := mul_nonneg nonneg (show 0 ≤ extra by grind)
  have := mul_le_mul_of_nonneg_right small (show 0 ≤ extra by grind)
  rw [abs_le]
  constructor <;> refine le_of_mul_le_mul_right (c := total) ?_ pos <;> grind

namespace FactorGraph

variable {G : FactorGraph K V F}

theorem le_floor_table (a : Fin F) (row : List Nat) : δ ≤ (G.floor δ).table a row := by
  simp only [floor]
  grind

theorem floor_table_le (scaled : ∀ a row, G.table a row ≤ 1) (small : δ ≤ 1) (a : Fin F)
    (row : List Nat) : (G.floor δ).table a row ≤ 1 := by
  simp only [floor]
  grind

theorem floor_table_pos (pos : 0 < δ) (a : Fin F) (row : List Nat) : 0 < (G.floor δ).table a row :=
  Std.lt_of_lt_of_le pos (le_floor_table a row)

theorem Narrow.floor (narrow : G.Narrow) (δ : K) : (G.floor δ).Narrow :=
  ⟨narrow.binary, narrow.arity_le, narrow.degree_le, narrow.degree_le_of_ternary⟩

/-- An assignment keeps its weight, or has an entry at the floor and so weighs at most `δ`. -/
theorem floor_weight_between (nonneg : ∀ a row, 0 ≤ G.table a row)
    (scaled : ∀ a row, G.table a row ≤ 1) (pos : 0 < δ) (small : δ ≤ 1) (x : Assignment V) :
    0 ≤ (G.floor δ).weight x - G.weight x ∧ (G.floor δ).weight x - G.weight x ≤ δ := by
  have old : 0 ≤ G.weight x := prod_nonneg fun _ _ => nonneg ..
  have raised : G.weight x ≤ (G.floor δ).weight x :=
    prod_le_prod (fun _ => nonneg ..) fun a => by simp only [entry, floor]; grind
  by_cases low : ∃ a, G.entry a x < δ
  · obtain ⟨a, low⟩ := low
    have light : (G.floor δ).weight x ≤ ∏ b, if b = a then δ else 1 :=
      prod_le_prod (fun _ => Std.le_of_lt (floor_table_pos pos ..)) fun b => by
        split
        · subst b
          exact Std.le_of_eq (if_pos low)
        · exact floor_table_le scaled small ..
    rw [prod_ite_eq a fun _ => δ] at light
    clear nonneg scaled
    grind
  · rw [show (G.floor δ).weight x = G.weight x from
      prod_congr fun a _ => if_neg fun lt => low ⟨a, lt⟩]
    clear nonneg scaled low
    grind

/-- Zeros: with tables scaled to at most 1, raising every smaller entry to δ moves each marginal by
at most δ times the number of joint assignments, over the partition function. -/
theorem _root_.BPVerify.floor_marginal_error (proper : G.Proper)
    (scaled : ∀ a row, G.table a row ≤ 1) (pos : 0 < δ) (small : δ ≤ 1) (v : Fin V) (s : Nat) :
    |(G.floor δ).marginal v s - G.marginal v s| ≤ floorError δ G.joint.length G.partition := by
  have between := floor_weight_between proper.table_nonneg scaled pos small
  have share {w : Assignment V → K} (nonneg : ∀ x, 0 ≤ w x) :
      0 ≤ (∑ x ∈ G.joint, if x v = s then w x else 0) ∧
        (∑ x ∈ G.joint, if x v = s then w x else 0) ≤ sum G.joint w :=
    ⟨sum_nonneg fun x _ => by split <;> simp [nonneg, Std.le_refl],
      sum_le_sum fun x _ => by split <;> simp [nonneg, Std.le_refl]⟩
  let gain (x : Assignment V) := (G.floor δ).weight x - G.weight x
  have raised : (G.floor δ).marginal v s =
      ((∑ x ∈ G.joint, if x v = s then G.weight x else 0) +
        ∑ x ∈ G.joint, if x v = s then gain x else 0) / (G.partition + sum G.joint gain) := by
    rw [partition, ← sum_add, ← sum_add, marginal]
    clear between share scaled
    congr 1 <;> exact sum_congr fun x _ => by grind
  calc |(G.floor δ).marginal v s - G.marginal v s|
      ≤ sum G.joint gain / G.partition := raised ▸ abs_ratio_sub_le proper.partition_pos
        (share fun _ => prod_nonneg fun _ _ => proper.table_nonneg ..)
          (share fun x => (between x).1)
    _ ≤ floorError δ G.joint.length G.partition := by
        rw [floorError, div_le_iff proper.partition_pos, div_mul_cancel _ proper.partition_pos,
          mul_comm, ← sum_const]
        exact sum_le_sum fun x _ => (between x).2

end FactorGraph
end BPVerify
