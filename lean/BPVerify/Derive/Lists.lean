import BPVerify.Belief.Pooling
import BPVerify.Derive.Defs

/-! # Any number of terms: induction, and that order does not matter -/

namespace BPVerify.Derive

variable {K : Type} [ExpField K] {ι : Type} {l l' : List ι} {f : ι → K}

/-- Induction over a list whose members all have the property `P`. -/
theorem members_induction {P : ι → Prop} (motive : List ι → Prop) (each : ∀ i ∈ l, P i)
    (nil : motive [])
    (cons : ∀ i l, P i → (∀ j ∈ l, P j) → motive l → motive (i :: l)) : motive l := by
  induction l with
  | nil => exact nil
  | cons i l ih =>
    rw [List.forall_mem_cons] at each
    exact cons i l each.1 each.2 (ih each.2)

theorem count_eq_natCast (n : Nat) : (count n : K) = n := by
  rw [count, sum_const, List.length_replicate, mul_one]

theorem count_nonneg (n : Nat) : (0 : K) ≤ count n := count_eq_natCast (K := K) n ▸ natCast_nonneg n

/-- Pooling beliefs gives a belief, so no denominator on the way is zero. -/
theorem pooled_uncertain (each : ∀ i ∈ l, Uncertain (f i)) : Uncertain (pooled l f) :=
  members_induction (fun l => Uncertain (pooled l f)) each inRange_half.uncertain
    fun _ _ head _ rest => head.updateBelief rest

theorem prod_le_one (each : ∀ i ∈ l, Uncertain (f i)) : prod l f ≤ 1 :=
  members_induction (fun l => prod l f ≤ 1) each (Std.le_refl _) fun _ _ head tail rest => by
    simpa using mul_le_mul (Std.le_of_lt head.2) rest (Std.le_of_lt head.1)
      (Std.le_of_lt (prod_pos fun j mem => (tail j mem).1))

/-- The order of the evidence does not matter. -/
theorem pooled_perm (order : l'.Perm l) (each : ∀ i ∈ l, Uncertain (f i)) :
    pooled l' f = pooled l f := by
  induction order with
  | nil => rfl
  | cons i _ ih => exact congrArg (updateBelief (f i)) (ih (List.forall_mem_cons.mp each).2)
  | swap i j l =>
    simp only [List.forall_mem_cons] at each
    obtain ⟨hi, hj, rest⟩ := each
    show updateBelief (f j) (updateBelief (f i) (pooled l f)) =
      updateBelief (f i) (updateBelief (f j) (pooled l f))
    rw [← updateBelief_assoc hj hi (pooled_uncertain rest), updateBelief_comm (f j),
      updateBelief_assoc hi hj (pooled_uncertain rest)]
  | trans _ second ih ih' =>
    exact (ih fun i mem => each i (second.mem_iff.mp mem)).trans (ih' each)

theorem sum_reordered (f : ι → K) (order : l'.Perm l) : sum l' f = sum l f :=
  order.foldr_eq' (fun _ _ _ _ _ => by grind) 0

theorem prod_reordered (f : ι → K) (order : l'.Perm l) : prod l' f = prod l f :=
  order.foldr_eq' (fun _ _ _ _ _ => by grind) 1

end BPVerify.Derive
