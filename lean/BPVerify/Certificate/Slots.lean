import BPVerify.Attention.Lemmas
import BPVerify.Certificate.Readout
import BPVerify.Certificate.Tabulation

/-! # The checker's gap bounds the routing, and its offset the read slots -/

namespace BPVerify.Certificate

open Lean.Grind

variable {K : Type} [ExpField K] {n d r : Nat} {x : Input K n}

theorem atMost_iff (a b : Int) : atMost a b = true ↔ a ≤ b := by
  cases a <;> cases b <;> simp [atMost] <;> omega

theorem le_greatest (f : Nat → Int) {k : Nat} (h : k < n) : f k ≤ greatest f n := by
  induction n <;> grind [greatest, atMost_iff]

theorem least_le (f : Nat → Int) {k : Nat} (h : k < n) : least f n ≤ f k := by
  induction n <;> grind [least, atMost_iff]

theorem cast_le {a b : Int} (h : a ≤ b) : (a : K) ≤ b := by
  rwa [← ofRat_intCast (K := K) a, ← ofRat_intCast (K := K) b, ofRat_le_ofRat,
    Rat.intCast_le_intCast]

theorem abs_cast_le (z : Int) : |(z : K)| ≤ ((z.natAbs : Int) : K) := by
  have above : (z : K) ≤ (z.natAbs : Int) := cast_le (by omega)
  have below : ((-z : Int) : K) ≤ (z.natAbs : Int) := cast_le (by omega)
  rw [Ring.intCast_neg] at below
  exact abs_le.mpr ⟨by grind, above⟩

theorem abs_centred_le (valid : x.Valid) (j : Fin n) (z : Int) :
    |(2 * x.belief j - 1) * (z : K)| ≤ ((z.natAbs : Int) : K) := by
  have := inRange_iff.mp (valid j)
  simpa only [one_mul] using abs_mul_le (a := 2 * x.belief j - 1) (c := 1) (by grind) (abs_cast_le z)

theorem pointers_mem (row : Nat → Int) (a b : Fin n) :
    (pointersLeast n row : K) ≤ row (1 + n + a) + row (1 + 2 * n + b) ∧
      (row (1 + n + a) : K) + row (1 + 2 * n + b) ≤ pointersMost n row := by
  rw [← Ring.intCast_add]
  exact ⟨cast_le (Int.add_le_add (least_le (fun j => row (1 + n + j)) a.isLt)
      (least_le (fun j => row (1 + 2 * n + j)) b.isLt)),
    cast_le (Int.add_le_add (le_greatest (fun j => row (1 + n + j)) a.isLt)
      (le_greatest (fun j => row (1 + 2 * n + j)) b.isLt))⟩

/-- An integer function of features, summed over those of token `j`. -/
def total (x : Input K n) (j : Fin n) (row : Nat → Int) : K := atToken x j fun f => (row f : K)

/-- Twice a token's total is its value mid-range, give or take the spread, where the belief's
coefficient counts only as far as it differs from `gain`. -/
theorem total_near (valid : x.Valid) (j : Fin n) (row : Nat → Int) (gain : Int) :
    |2 * total x j row - (2 * x.belief j - 1) * gain -
        (2 * row (1 + j) + row 0 + pointersMost n row + pointersLeast n row)| ≤
      (((row 0 - gain).natAbs + pointersMost n row - pointersLeast n row : Int) : K) := by
  have pointers := pointers_mem (K := K) row (x.pointer j 0) (x.pointer j 1)
  have belief := abs_centred_le valid j (row 0 - gain)
  simp only [total, atToken, abs_le, Ring.intCast_add, Ring.intCast_sub] at belief ⊢
  generalize (((row 0 - gain).natAbs : Int) : K) = size at *
  grind

theorem total_sub_le_spread (valid : x.Valid) (j t : Fin n) (row : Nat → Int) :
    total x j row - total x t row ≤ row (1 + j) - row (1 + t) + (spread n row : K) := by
  have first := total_near valid j row 0
  have second := total_near valid t row 0
  rw [Int.sub_zero, ← spread, Ring.intCast_zero, mul_zero, abs_le] at first second
  grind

theorem abs_total_sub_le_span (valid : x.Valid) (j t : Fin n) (row : Nat → Int) :
    |total x j row - total x t row| ≤ (span n row : K) := by
  have one_way (j t : Fin n) : total x j row - total x t row ≤ (span n row : K) := by
    have := total_sub_le_spread valid j t row
    have := cast_le (K := K) (le_greatest (fun j => row (1 + j)) j.isLt)
    have := cast_le (K := K) (least_le (fun j => row (1 + j)) t.isLt)
    simp only [span, Ring.intCast_add, Ring.intCast_sub]
    grind
  exact abs_le.mpr ⟨by grind [one_way t j], one_way j t⟩

variable (W : Weights n d r) {i : Fin n}

theorem peaks_of_le_lead (pos : 0 < W.scale) (valid : x.Valid) (h : Fin 2) (t : Fin n) {gap : Int}
    (le : gap ≤ W.tables.lead W h i (x.pointer i 0) (x.pointer i 1) t) :
    Peaks ((W.layer K).score x i h) t (W.unit K ^ 4 * gap) := by
  intro j ne
  let row := W.tables.row n h i (x.pointer i 0) (x.pointer i 1)
  let own := item (item (item W.tables.score h) 0)
  have score (k : Fin n) : (W.layer K).score x i h k =
      W.unit K ^ 4 * (x.belief i * total x k own + total x k row) := by
    rw [score_eq]
    congr 1
    simp only [total, atToken, row, own, Tables.row, stateSum, Int.add_def, Ring.intCast_add]
    grind
  have lead : gap ≤ row (1 + t) - (spread n row + span n own) - row (1 + j) := by
    have := Int.le_trans le (least_le _ j.isLt)
    rwa [if_neg (Fin.val_ne_of_ne ne)] at this
  have lead := cast_le (K := K) lead
  simp only [Ring.intCast_add, Ring.intCast_sub] at lead
  have rest := total_sub_le_spread valid j t row
  have range := inRange_iff.mp (valid i)
  have belief := (abs_le.mp (abs_mul_le (a := x.belief i) (c := 1) (by grind)
    (abs_total_sub_le_span valid j t own))).2
  rw [score, score, ← Semiring.left_distrib]
  refine OrderedRing.mul_le_mul_of_nonneg_left ?_ (Std.le_of_lt (pow_pos (unit_pos W pos) 4))
  clear score le
  grind

/-- Attention that strays by at most `stray` moves a head's value by at most that times its span. -/
theorem abs_dot_total_sub_le (valid : x.Valid) {a : Vec K n} (h : IsDistribution a) (t : Fin n)
    {stray : K} (le : 1 - a t ≤ stray) (row : Nat → Int) :
    |dot a (fun j => total x j row) - total x t row| ≤ stray * (span n row : K) := by
  have near (j : Fin n) := abs_le.mp (abs_total_sub_le_span valid j t row)
  have above := h.dot_le_dot (value := fun j => total x j row)
    (other := fun j => if j = t then total x t row else total x t row + span n row)
    fun j => by have := near j; split <;> grind
  have below := h.dot_le_dot (other := fun j => total x j row)
    (value := fun j => if j = t then total x t row else total x t row - span n row)
    fun j => by have := near j; split <;> grind
  rw [h.dot_ite] at above below
  have := mul_nonneg (a := stray - (1 - a t)) (b := (span n row : K)) (by grind)
    (by have := near t; grind)
  rw [abs_le]
  clear near
  grind

/-- Slot `s` times `scale³`, if the heads return `v0` and `v1`. -/
def scaledSlot (x : Input K n) (i : Fin n) (s : Nat) (v0 v1 : K) : K :=
  total x i (item (item W.tables.direct s)) + v0 + v1 + (item W.readBias s : Int) * W.scale ^ 2

theorem slot_eq (pos : 0 < W.scale) (a : Fin 2 → Vec K n) (s : Fin 2) :
    (W.layer K).slot a x i s = W.unit K ^ 3 * scaledSlot W x i s
      (dot (a 0) fun j => total x j (W.tables.through s 0))
      (dot (a 1) fun j => total x j (W.tables.through s 1)) := by
  have bias : (W.layer K).readBias s = W.unit K * (item W.readBias s : Int) := div_scale W _
  have := unit_mul_scale (K := K) W pos
  simp only [Layer.slot_eq_sum, sum_fin_two, direct_eq W pos, value_eq, dot_smul, bias, scaledSlot, total,
    Fin.val_zero, Fin.val_one]
  grind

theorem head_cases (T : Tables) :
    T.head 0 = 0 ∧ T.head 1 = 1 ∨ T.head 0 = 1 ∧ T.head 1 = 0 := by grind [Tables.head]

/-- With both heads wholly on their targets, a slot is within the offset and the wobble. -/
theorem scaledSlot_near (valid : x.Valid) (s : Fin 2) (t0 t1 : Fin n) :
    |2 * (scaledSlot W x i s (total x t0 (W.tables.through s 0)) (total x t1 (W.tables.through s 1))
        - W.scale ^ 3 * oriented ((item W.weight s : Int) : K)
          (x.belief (if W.tables.head s = 0 then t0 else t1)))| ≤
      (W.tables.stateOffset W s i (x.pointer i 0) (x.pointer i 1) t0 t1 : K) +
        W.tables.wobble W s := by
  have head : W.tables.head s = 0 ∨ W.tables.head s = 1 := by
    have := head_cases W.tables
    rcases fin_two s with rfl | rfl <;> grind
  obtain ⟨sign, same, orient⟩ : ∃ sign : Int, (if 0 ≤ item W.weight s then 1 else -1) = sign ∧
      ∀ m : K, 2 * oriented ((item W.weight s : Int) : K) m = 1 + (2 * m - 1) * sign := by
    refine ⟨_, rfl, fun m => ?_⟩
    have : (0 : K) ≤ (item W.weight s : Int) ↔ 0 ≤ item W.weight s := by
      rw [← ofRat_intCast, ← ofRat_zero, ofRat_le_ofRat, Rat.intCast_nonneg]
    simp only [oriented, this]
    split <;> simp only [Ring.intCast_neg, Ring.intCast_one] <;> grind
  have own := abs_centred_le valid i (item (item W.tables.direct s) 0)
  have offset : |_| ≤ (W.tables.stateOffset W s i (x.pointer i 0) (x.pointer i 1) t0 t1 : K) :=
    abs_cast_le _
  have first := total_near valid t0 (W.tables.through s 0)
    (if W.tables.head s = 0 then sign * W.scale ^ 3 else 0)
  have second := total_near valid t1 (W.tables.through s 1)
    (if W.tables.head s = 0 then 0 else sign * W.scale ^ 3)
  have orient := congrArg ((W.scale : K) ^ 3 * ·)
    (orient (x.belief (if W.tables.head s = 0 then t0 else t1)))
  generalize (W.tables.stateOffset W s i (x.pointer i 0) (x.pointer i 1) t0 t1 : K) = bound at *
  generalize total x t0 (W.tables.through s 0) = v0 at *
  generalize total x t1 (W.tables.through s 1) = v1 at *
  simp only [Tables.wobble, same, scaledSlot, total, atToken, spread]
  clear same
  rcases head with head | head <;>
  · simp only [head, Nat.reduceEqDiff, ↓reduceIte, Int.sub_zero, Nat.sub_self,
      Nat.sub_zero, Tables.centre, stateSum, Int.add_def, abs_le,
      Ring.intCast_add, Ring.intCast_sub,
      Ring.intCast_mul, Ring.intCast_pow, Ring.intCast_natCast]
      at own offset first second orient ⊢
    clear head
    grind

theorem slot_near (pos : 0 < W.scale) (valid : x.Valid) {a : Fin 2 → Vec K n}
    (distribution : ∀ h, IsDistribution (a h)) (s : Fin 2) {t0 t1 : Fin n} {stray : K}
    (first : 1 - a 0 t0 ≤ stray) (second : 1 - a 1 t1 ≤ stray) {offset exposure : Int}
    (offset_le : W.tables.stateOffset W s i (x.pointer i 0) (x.pointer i 1) t0 t1 +
      W.tables.wobble W s ≤ offset) (exposure_le : W.tables.exposure n s ≤ exposure) :
    |(W.layer K).slot a x i s - oriented ((W.layer K).weight s)
        (x.belief (if W.tables.head s = 0 then t0 else t1))| ≤
      W.unit K ^ 3 * ((offset : K) / 2 + stray * exposure) := by
  have unit := unit_pos (K := K) W pos
  have orient (m : K) : oriented ((W.layer K).weight s) m =
      W.unit K ^ 3 * (W.scale ^ 3 * oriented ((item W.weight s : Int) : K) m) := by
    have := unit_mul_scale (K := K) W pos
    have sign : 0 ≤ (W.layer K).weight s ↔ (0 : K) ≤ (item W.weight s : Int) := by
      rw [Weights.layer, le_div_iff (natCast_pos pos), zero_mul]
    simp only [oriented, sign]
    grind
  have routed := scaledSlot_near (i := i) W valid s t0 t1
  have head0 := abs_dot_total_sub_le valid (distribution 0) t0 first (W.tables.through s 0)
  have head1 := abs_dot_total_sub_le valid (distribution 1) t1 second (W.tables.through s 1)
  have offset_le := cast_le (K := K) offset_le
  have exposure_le := OrderedRing.mul_le_mul_of_nonneg_left (cast_le (K := K) exposure_le)
    (c := stray) (by have := (distribution 0).le_one t0; grind)
  have factor (c u v : K) : c * u - c * v = c * (u - v) := by grind
  rw [slot_eq W pos, orient, factor]
  refine abs_mul_le (by rw [abs_of_nonneg (Std.le_of_lt (pow_pos unit 3))]; exact Std.le_refl _) ?_
  simp only [scaledSlot, Tables.exposure, Ring.intCast_add, abs_le]
    at routed head0 head1 offset_le exposure_le ⊢
  clear orient factor
  generalize oriented ((item W.weight s : Int) : K) _ = belief at *
  grind

end BPVerify.Certificate
