import BPVerify.Forward.Defs
import BPVerify.SumProduct.Small

/-! # Lemmas on sums over state paths, and on the messages of a chain -/

namespace BPVerify

variable {K : Type} [OrderedField K] {k n x s : Nat} {seen path : List Nat}

theorem mem_statePaths : path ∈ statePaths k n ↔ path.length = n ∧ ∀ s ∈ path, s < k := by
  induction n generalizing path with
  | zero => cases path <;> simp [statePaths]
  | succ n ih =>
    cases path <;> simp [statePaths, ih, and_assoc, and_left_comm]

theorem nodup_statePaths : (statePaths k n).Nodup := by
  induction n with
  | zero => simp [statePaths]
  | succ n ih =>
    refine List.pairwise_flatMap.mpr ⟨fun _ _ => ?_, List.nodup_range.imp ?_⟩
    · exact List.pairwise_map.mpr (ih.imp (by simp))
    · clear ih
      grind

theorem sum_statePaths_succ (f : List Nat → K) : sum (statePaths k (n + 1)) f =
    ∑ s ∈ (List.range k), ∑ path ∈ (statePaths k n), f (s :: path) := by
  simp only [statePaths, sum_flatMap, sum_map]

namespace HiddenMarkov

open FactorGraph

variable {H : HiddenMarkov K}

theorem probability_eq_sum : H.probability seen = sum (List.range H.states) (H.ending seen) :=
  sum_statePaths_succ _

theorem ending_nil : H.ending [] = H.start := funext fun _ => add_zero _

theorem ending_cons : H.ending (x :: seen) = H.mass (H.ending seen) x := funext fun s => by
  simp only [ending, mass, forwardTerm, List.length_cons, sum_statePaths_succ, pathWeight, sum_mul]

theorem mass_div (belief : Nat → K) (c : K) :
    H.mass (fun r => belief r / c) x s = H.mass belief x s / c := by
  simp only [mass, forwardTerm, sum_div, Lean.Grind.Field.div_mul]

theorem mass_posterior : H.mass (H.posterior seen) x s =
    H.ending (x :: seen) s / H.probability seen := by
  rw [ending_cons, ← mass_div]
  rfl

theorem total_posterior : H.total (H.posterior seen) x = H.nextSymbol seen x := by
  rw [nextSymbol, probability_eq_sum, sum_div]
  exact sum_congr fun _ _ => mass_posterior

theorem forward_cons : H.forward (x :: seen) = normalise H.states (H.mass (H.forward seen) x) := rfl

namespace Stochastic

variable (h : H.Stochastic)
include h

theorem ending_nonneg (seen : List Nat) (s : Nat) : 0 ≤ H.ending seen s := by
  induction seen generalizing s with
  | nil => exact ending_nil (H := H) ▸ h.start_nonneg s
  | cons x seen ih =>
    rw [ending_cons]
    exact sum_nonneg fun r _ => mul_nonneg (ih r) (h.transition_nonneg ..)

theorem probability_nil : H.probability [] = 1 := by
  rw [probability_eq_sum, ending_nil, h.start_total]

/-- Whatever can be emitted, so can all of it but the latest symbol. -/
theorem probability_pos_of_cons (possible : 0 < H.probability (x :: seen)) :
    0 < H.probability seen := by
  rw [probability_eq_sum, ending_cons] at possible
  obtain ⟨s, _, reached⟩ := exists_pos_of_sum_pos possible
  obtain ⟨r, mem, term⟩ := exists_pos_of_sum_pos reached
  have before : 0 < H.ending seen r :=
    Std.lt_of_le_of_ne (h.ending_nonneg seen r) fun zero => by
      rw [forwardTerm, ← zero, zero_mul] at term
      exact Std.lt_irrefl term
  rw [probability_eq_sum]
  exact sum_pos (fun r _ => h.ending_nonneg seen r) mem before

theorem sum_probability_cons :
    ∑ x ∈ (List.range H.symbols), H.probability (x :: seen) = H.probability seen := by
  simp only [probability_eq_sum, ending_cons]
  unfold mass forwardTerm
  rw [sum_congr fun x _ => sum_comm _ _, sum_comm]
  refine sum_congr fun r mem => ?_
  simp only [← mul_sum]
  rw [h.transition_total r (List.mem_range.mp mem), mul_one]

theorem probability_drop_pos (possible : 0 < H.probability seen) (i : Nat) :
    0 < H.probability (seen.drop i) := by
  induction seen generalizing i with
  | nil => simpa using possible
  | cons x seen ih => cases i with
    | zero => exact possible
    | succ i => exact ih (h.probability_pos_of_cons possible) i

end Stochastic

theorem sum_posterior (possible : 0 < H.probability seen) :
    sum (List.range H.states) (H.posterior seen) = 1 := by
  show ∑ s ∈ (List.range H.states), H.ending seen s / H.probability seen = 1
  rw [← sum_div, ← probability_eq_sum, div_eq_iff possible, one_mul]

omit [OrderedField K] in
theorem mem_chain_scope {a v : Fin (seen.length + 1)} :
    v ∈ (H.chain seen).scope a ↔ v.val = a.val ∨ v.val = a.val + 1 := by
  simp only [chain]
  split <;> simp [Fin.ext_iff] <;> omega

omit [OrderedField K] in
theorem chain_factorsOf_zero : (H.chain seen).factorsOf 0 = [0] :=
  eq_singleton_of_nodup nodup_factorsOf fun b => by
    rw [mem_factorsOf, mem_chain_scope, Fin.ext_iff, Fin.val_zero]
    omega

/-- A state passes on the message of the factor that leads into it. -/
theorem chain_toFactor {i j : Fin (seen.length + 1)} (next : j.val = i.val + 1)
    (μ : Messages K _ _) : (H.chain seen).toFactor μ i j = normalise H.states (μ j j) := by
  have others : ((H.chain seen).factorsOf j).erase i = [j] :=
    eq_singleton_of_nodup (nodup_factorsOf.erase i) fun b => by
      rw [mem_otherFactors, mem_chain_scope, Ne, Fin.ext_iff, Fin.ext_iff]
      omega
  simp only [toFactor, others, prod_cons, prod_nil, mul_one]
  rfl

/-- The earliest state's factor sends the start. -/
theorem chain_round_start {i : Fin (seen.length + 1)} (earliest : ¬ i.val < seen.length)
    (μ : Messages K _ _) (lt : s < H.states) :
    (H.chain seen).round μ i i s = normalise H.states H.start s := by
  rw [round, toVariable_of_unary (G := H.chain seen) (dif_neg earliest) lt]
  simp [chain, earliest]

/-- Every other factor sends one step of the forward algorithm. -/
theorem chain_round_step {i : Fin (seen.length + 1)} (later : i.val < seen.length)
    (μ : Messages K _ _) (lt : s < H.states) :
    (H.chain seen).round μ i i s = normalise H.states
      (H.mass (normalise H.states (μ ⟨i + 1, by omega⟩ ⟨i + 1, by omega⟩)) seen[i.val]) s := by
  rw [round, toVariable_of_pair (G := H.chain seen) (dif_pos later) lt, chain_toFactor rfl]
  refine normalise_congr (fun s _ => sum_congr fun r _ => ?_) lt
  simp [chain, later, forwardTerm, mul_comm]

end HiddenMarkov
end BPVerify
