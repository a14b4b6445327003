import BPVerify.Attention.Lemmas
import BPVerify.Decoding.Defs

/-! # Taking tokens in order until their weight reaches a threshold -/

namespace BPVerify.Decoding

variable {K : Type} [OrderedField K] {n : Nat} {w : Vec K n} {t : K}
  {P Q : Fin n → Prop} [DecidablePred P] [DecidablePred Q] {r : Fin n → Fin n → Prop}

/-- `r` is irreflexive and transitive. -/
structure Strict (r : Fin n → Fin n → Prop) : Prop where
  irrefl : ∀ i, ¬ r i i
  trans : ∀ {i j k}, r i j → r j k → r i k

theorem Strict.flip (h : Strict r) : Strict fun i j => r j i := ⟨h.irrefl, fun a b => h.trans b a⟩

theorem strict_above (score : Vec K n) : Strict fun i j => score j < score i :=
  ⟨by grind, by grind⟩

theorem strict_ahead (p : Vec K n) : Strict (Ahead p) := ⟨by grind, by grind⟩

/-- Among the tokens with a property, one has none before it. -/
theorem Strict.exists_first (h : Strict r) {S : Fin n → Prop} {j : Fin n} (hj : S j) :
    ∃ first, S first ∧ ∀ i, S i → ¬ r i first := by
  suffices ∀ l : List (Fin n), ∃ first, S first ∧ ∀ i ∈ l, S i → ¬ r i first from
    (this (List.finRange n)).imp fun _ h => ⟨h.1, fun i => h.2 i (List.mem_finRange i)⟩
  intro l
  induction l with
  | nil => exact ⟨j, hj, nofun⟩
  | cons a l ih =>
    obtain ⟨first, has, least⟩ := ih
    by_cases before : S a ∧ r a first
    · exact ⟨a, before.1, List.forall_mem_cons.mpr
        ⟨fun _ => h.irrefl a, fun i mem hi ria => least i mem hi (h.trans ria before.2)⟩⟩
    · exact ⟨first, has, List.forall_mem_cons.mpr ⟨fun a b => before ⟨a, b⟩, least⟩⟩

theorem mass_mono (nonneg : ∀ i, 0 ≤ w i) (imp : ∀ i, P i → Q i) : mass w P ≤ mass w Q :=
  sum_le_sum fun i _ => by have := nonneg i; have := imp i; grind

theorem mass_add_le (nonneg : ∀ i, 0 ≤ w i) {j : Fin n} (imp : ∀ i, P i → Q i) (out : ¬ P j)
    (has : Q j) : mass w P + w j ≤ mass w Q := by
  rw [mass, ← sum_ite_eq j w, ← sum_add]
  exact sum_le_sum fun i _ => by have := nonneg i; have := imp i; grind

theorem mass_le_add (nonneg : ∀ i, 0 ≤ w i) (j : Fin n) (imp : ∀ i, P i → i ≠ j → Q i) :
    mass w P ≤ mass w Q + w j := by
  rw [mass, mass, ← sum_ite_eq j w, ← sum_add]
  exact sum_le_sum fun i _ => by have := nonneg i; have := imp i; grind

theorem mass_of_forall (all : ∀ i, P i) : mass w P = ∑ i, w i := sum_congr fun i _ => if_pos (all i)

theorem mass_of_none (none : ∀ i, ¬ P i) : mass w P = 0 := sum_eq_zero fun i _ => if_neg (none i)

theorem mass_nonneg (nonneg : ∀ i, 0 ≤ w i) : 0 ≤ mass w P :=
  mass_of_none (w := w) (P := fun _ => False) (fun _ => id) ▸ mass_mono nonneg nofun

theorem mass_one : mass (fun _ => (1 : K)) P = ((List.finRange n).filter (P ·)).length := by
  rw [← mul_one (Nat.cast _), ← sum_const, sum_filter, mass]
  simp

/-- A rule that keeps every token whose predecessors weigh less than `t` keeps at least `t`. -/
theorem Strict.le_mass [DecidableRel r] (h : Strict r) (nonneg : ∀ i, 0 ≤ w i) (enough : t ≤ ∑ i, w i)
    (keeps : ∀ j, mass w (r · j) < t → P j) : t ≤ mass w P := by
  by_cases all : ∀ j, P j
  · rwa [mass_of_forall all]
  · obtain ⟨j, dropped⟩ := Classical.not_forall.mp all
    obtain ⟨first, dropped, least⟩ := h.exists_first (S := fun j => ¬ P j) dropped
    exact Std.le_trans (Std.not_lt.mp (mt (keeps first) dropped))
      (mass_mono nonneg fun i before => Decidable.not_not.mp (least i · before))

end BPVerify.Decoding
