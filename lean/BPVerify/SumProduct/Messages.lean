import BPVerify.SumProduct.Assignments

/-!
# Lemmas on messages, on any graph

A proper graph has an assignment of positive weight. Every message stays positive at that
assignment, so sum-product never divides by zero.
-/

namespace BPVerify

variable {K : Type} [OrderedField K] {V F : Nat}

section Normalise
variable {k s : Nat} {w w' : Nat → K}

theorem normalise_nonneg (h : ∀ s, 0 ≤ w s) (s : Nat) : 0 ≤ normalise k w s := by
  rw [normalise, Lean.Grind.Field.div_eq_mul_inv]
  exact mul_nonneg (h s) (Lean.Grind.Field.IsOrdered.inv_nonneg_iff.mpr (sum_nonneg fun t _ => h t))

theorem normalise_pos (h : ∀ s, 0 ≤ w s) (lt : s < k) (pos : 0 < w s) : 0 < normalise k w s :=
  div_pos pos (sum_pos (fun t _ => h t) (List.mem_range.mpr lt) pos)

theorem normalise_eq_mul (s : Nat) : normalise k w s = (sum (List.range k) w)⁻¹ * w s := by
  rw [normalise, Lean.Grind.Field.div_eq_mul_inv, mul_comm]

theorem total_ne_zero_of_normalise_pos (pos : 0 < normalise k w s) : sum (List.range k) w ≠ 0 :=
  fun zero => by
    rw [normalise_eq_mul, zero, Lean.Grind.Field.inv_zero, zero_mul] at pos
    grind

/-- Normalised weights that are positive anywhere sum to one. -/
theorem sum_normalise (pos : 0 < normalise k w s) : sum (List.range k) (normalise k w) = 1 := by
  rw [funext normalise_eq_mul, ← mul_sum]
  exact Lean.Grind.Field.inv_mul_cancel (total_ne_zero_of_normalise_pos pos)

theorem normalise_congr (h : ∀ s < k, w s = w' s) (lt : s < k) :
    normalise k w s = normalise k w' s := by
  rw [normalise, normalise, h s lt, sum_congr fun t mem => h t (List.mem_range.mp mem)]

theorem normalise_const_mul {c : K} (nonzero : c ≠ 0) (s : Nat) :
    normalise k (fun t => c * w t) s = normalise k w s := by
  rw [normalise_eq_mul, normalise_eq_mul, ← mul_sum, Lean.Grind.Field.inv_mul,
    mul_comm c⁻¹, mul_assoc, ← mul_assoc c⁻¹, Lean.Grind.Field.inv_mul_cancel nonzero, one_mul]

end Normalise

namespace FactorGraph

section
variable {K : Type} {G : FactorGraph K V F} {a b : Fin F} {u v : Fin V} {x : Assignment V}

theorem mem_factorsOf : a ∈ G.factorsOf v ↔ v ∈ G.scope a := by simp [factorsOf]

theorem nodup_factorsOf : (G.factorsOf v).Nodup := (nodup_finRange F).filter _

theorem mem_otherFactors : b ∈ (G.factorsOf v).erase a ↔ b ≠ a ∧ v ∈ G.scope b := by
  rw [nodup_factorsOf.mem_erase_iff, mem_factorsOf]

theorem mem_otherVariables : u ∈ (G.scope a).erase v ↔ u ≠ v ∧ u ∈ G.scope a :=
  (G.scope_nodup a).mem_erase_iff

theorem mem_joint : x ∈ G.joint ↔ ∀ v, x v < G.states v := by simp [joint, mem_assignments]

theorem lt_of_mem_rows (row : x ∈ G.rows a) (mem : v ∈ G.scope a) : x v < G.states v :=
  (mem_assignments.mp row).1 v mem

theorem entry_dependsOn (a : Fin F) : DependsOn (G.entry a) (· ∈ G.scope a) :=
  fun _ _ agree => congrArg (G.table a) (List.map_congr_left agree)

end

variable {G : FactorGraph K V F} {μ μ' ν : Messages K V F} {a : Fin F} {v : Fin V}
  {x : Assignment V}

theorem rowWeight_dependsOn : DependsOn (G.rowWeight ν a v) (· ∈ G.scope a) := fun x y agree => by
  rw [rowWeight, rowWeight, entry_dependsOn a x y agree,
    prod_congr fun u mem => congrArg (ν a u) (agree u (List.mem_of_mem_erase mem))]

/-- A factor's next message reads only what the other factors sent to its other variables. -/
theorem round_congr (h : ∀ u ∈ G.scope a, u ≠ v → ∀ b, u ∈ G.scope b → b ≠ a →
    ∀ s < G.states u, μ b u s = μ' b u s) : G.round μ a v = G.round μ' a v := by
  refine congrArg (normalise _) (funext fun s => sum_congr fun x row => ?_)
  rw [rowWeight, rowWeight, prod_congr fun u mem => ?_]
  obtain ⟨ne, mem⟩ := mem_otherVariables.mp mem
  refine normalise_congr (fun t lt => prod_congr fun b other => ?_) (lt_of_mem_rows row mem)
  exact h u mem ne b (mem_otherFactors.mp other).2 (mem_otherFactors.mp other).1 t lt

theorem beliefFrom_congr (h : ∀ a, v ∈ G.scope a → ∀ s < G.states v, μ a v s = μ' a v s) {s : Nat}
    (lt : s < G.states v) : G.beliefFrom μ v s = G.beliefFrom μ' v s :=
  normalise_congr (fun t lt => prod_congr fun a mem => h a (mem_factorsOf.mp mem) t lt) lt

theorem toFactor_nonneg (h : ∀ a v s, 0 ≤ μ a v s) (a v s) : 0 ≤ G.toFactor μ a v s :=
  normalise_nonneg (fun _ => prod_nonneg fun _ _ => h ..) s

namespace Proper

variable (proper : G.Proper)
include proper

private theorem term_nonneg (h : ∀ a v s, 0 ≤ ν a v s) (s : Nat) (x : Assignment V) :
    0 ≤ if x v = s then G.rowWeight ν a v x else 0 := by
  split
  · exact mul_nonneg (proper.table_nonneg ..) (prod_nonneg fun _ _ => h ..)
  · exact Std.le_refl _

theorem messages_nonneg (t : Nat) : ∀ a v s, 0 ≤ G.messages t a v s := by
  induction t with
  | zero => exact fun _ _ _ => Lean.Grind.OrderedRing.zero_le_one
  | succ t ih =>
    exact fun _ _ => normalise_nonneg fun _ => sum_nonneg fun _ _ =>
      proper.term_nonneg (toFactor_nonneg ih) ..

theorem exists_support :
    ∃ x : Assignment V, (∀ v, x v < G.states v) ∧ ∀ a, 0 < G.entry a x := by
  obtain ⟨x, mem, pos⟩ := exists_pos_of_sum_pos proper.partition_pos
  refine ⟨x, mem_joint.mp mem, fun a => Std.lt_of_le_of_ne (proper.table_nonneg ..) fun zero => ?_⟩
  rw [weight, prod_eq_zero (List.mem_finRange a) zero.symm] at pos
  exact Std.lt_irrefl pos

theorem states_pos (v : Fin V) : 0 < G.states v :=
  let ⟨_, valid, _⟩ := proper.exists_support
  Nat.zero_lt_of_lt (valid v)

theorem pooled_pos (valid : ∀ v, x v < G.states v) {t : Nat}
    (pos : ∀ a, v ∈ G.scope a → 0 < G.messages t a v (x v)) {factors : List (Fin F)}
    (subset : factors ⊆ G.factorsOf v) :
    0 < normalise (G.states v) (fun s => ∏ a ∈ factors, G.messages t a v s) (x v) :=
  normalise_pos (fun _ => prod_nonneg fun _ _ => proper.messages_nonneg ..) (valid v)
    (prod_pos fun a mem => pos a (mem_factorsOf.mp (subset mem)))

theorem messages_pos (valid : ∀ v, x v < G.states v) (support : ∀ a, 0 < G.entry a x) (t : Nat) :
    ∀ v a, v ∈ G.scope a → 0 < G.messages t a v (x v) := by
  induction t with
  | zero => exact fun _ _ _ => Lean.Grind.OrderedRing.zero_lt_one
  | succ t ih =>
    intro v a mem
    have nonneg := proper.term_nonneg (a := a) (v := v)
      (toFactor_nonneg (G := G) (proper.messages_nonneg t))
    refine normalise_pos (fun s => sum_nonneg fun y _ => nonneg s y) (valid v) ?_
    refine sum_pos (fun y _ => nonneg _ y) (i := fun u => if u ∈ G.scope a then x u else 0)
      (mem_assignments.mpr (by simp +contextual [valid])) ?_
    rw [if_pos (if_pos mem), rowWeight_dependsOn _ x fun _ h => if_pos h]
    exact mul_pos (support a)
      (prod_pos fun u _ => proper.pooled_pos valid (ih u) List.erase_subset)

theorem exists_belief_pos (t : Nat) (v : Fin V) : ∃ s, 0 < G.belief t v s :=
  let ⟨_, valid, support⟩ := proper.exists_support
  ⟨_, proper.pooled_pos valid (proper.messages_pos valid support t v) (List.Subset.refl _)⟩

end Proper
end FactorGraph
end BPVerify
