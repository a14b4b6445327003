import BPVerify.Belief.Pooling
import BPVerify.Gates.Defs

/-! # A gate on a concatenation of inputs is a two-input gate on the halves -/

namespace BPVerify

variable {K : Type} [OrderedField K]

theorem ceilLog2_le_iff {k levels : Nat} : ceilLog2 k ≤ levels ↔ k ≤ 2 ^ levels := by
  have := Nat.two_pow_pos levels
  unfold ceilLog2
  split
  · omega
  · rw [Nat.add_one_le_iff, Nat.log2_lt] <;> omega

theorem le_two_pow_ceilLog2 (k : Nat) : k ≤ 2 ^ ceilLog2 k := ceilLog2_le_iff.mp (Nat.le_refl _)

/-- The probability that every input equals `b`, or else that some input does not. -/
private theorem expectation_all (inputs : List K) (b : Bool) (yes no : K) :
    expectation [true, false] (inputs.map coin) (fun xs => if xs.all (· == b) then yes else no) =
      no + (∏ p ∈ inputs, if b then p else 1 - p) * (yes - no) := by
  induction inputs with
  | nil => simp [expectation]; grind
  | cons p rest ih =>
    have const := expectation_const (outcomes := [true, false]) (ps := rest.map coin)
      (List.forall_mem_map.mpr fun _ _ => by clear ih; simp [coin]; grind)
    rw [List.map_cons, expectation]
    cases b <;>
      simp only [sum_cons, sum_nil, List.all_cons, beq_self_eq_true, Bool.true_and, Bool.false_and,
        show (true == false) = false from rfl, show (false == true) = false from rfl, ih,
        Bool.false_eq_true, if_true, if_false, const, prod_cons] <;>
      clear ih const <;> grind [coin]

namespace Gate

private theorem table_and (xs : List Bool) (y : Bool) : (Gate.and.table xs y : K) =
    if xs.all (· == true) then (if y then 1 else 0) else if y then 0 else 1 := by
  rw [table, show Gate.and.allows xs y = (y == xs.all (· == true)) by simp [allows]; rfl]
  cases xs.all (· == true) <;> cases y <;> rfl

private theorem table_or (xs : List Bool) (y : Bool) : (Gate.or.table xs y : K) =
    if xs.all (· == false) then (if y then 0 else 1) else if y then 1 else 0 := by
  rw [table, show Gate.or.allows xs y = (y == !xs.all (· == false)) by
    simp [allows, List.any_eq_not_all_not]]
  cases xs.all (· == false) <;> cases y <;> rfl

theorem message_and (inputs : List K) : Gate.and.message inputs = ∏ p ∈ inputs, p := by
  simp only [message, mass, table_and, expectation_all, if_true, Bool.false_eq_true, if_false]
  rw [div_eq_iff] <;> grind

theorem message_or (inputs : List K) : Gate.or.message inputs = 1 - ∏ p ∈ inputs, (1 - p) := by
  simp only [message, mass, table_or, expectation_all, if_true, Bool.false_eq_true, if_false]
  rw [div_eq_iff] <;> grind

theorem message_pool (inputs : List K) : Gate.pool.message inputs =
    (∏ p ∈ inputs, p) / (∏ p ∈ inputs, p + ∏ p ∈ inputs, (1 - p)) := by
  have each (y : Bool) : Gate.pool.mass inputs y = _ := expectation_all inputs y 1 0
  simp [message, each]

theorem message_single (g : Gate) (p : K) : g.message [p] = p := by
  cases g
  · simp [message_and]
  · simp [message_or]; grind
  · rw [message_pool, div_eq_iff] <;> simp <;> grind

/-- AND is a factor table, whose sum-product message is ab. -/
theorem message_and_pair (a b : K) : Gate.and.message [a, b] = andBelief a b := by
  simp [message_and, andBelief]

/-- OR is a factor table, whose sum-product message is 1 − (1 − a)(1 − b). -/
theorem message_or_pair (a b : K) : Gate.or.message [a, b] = orBelief a b := by
  simp [message_or, orBelief]

/-- updateBelief is the message of a third table, which requires its variables to agree. -/
theorem message_pool_pair (a b : K) : Gate.pool.message [a, b] = updateBelief a b := by
  simp [message_pool, updateBelief]

theorem uncertain_message_pair (g : Gate) {a b : K} (ha : Uncertain a) (hb : Uncertain b) :
    Uncertain (g.message [a, b]) := by
  have both {a b : K} (ha : Uncertain a) (hb : Uncertain b) : Uncertain (a * b) :=
    ⟨mul_pos ha.1 hb.1, Std.lt_trans (by simpa using mul_lt_mul_of_pos_left hb.2 ha.1) ha.2⟩
  cases g <;> simp only [message_and_pair, message_or_pair, message_pool_pair]
  · exact both ha hb
  · exact (both ha.one_sub hb.one_sub).one_sub
  · exact ha.updateBelief hb

theorem message_append (g : Gate) {ps qs : List K} (hp : ∀ p ∈ ps, Uncertain p)
    (hq : ∀ q ∈ qs, Uncertain q) :
    g.message [g.message ps, g.message qs] = g.message (ps ++ qs) := by
  cases g
  · simp [message_and, prod_append]
  · simp only [message_or, prod_append, prod_cons, prod_nil]
    clear hp hq
    grind
  · have p1 := prod_pos fun p mem => (hp p mem).1
    have p0 := prod_pos fun p mem => (hp p mem).one_sub.1
    have q1 := prod_pos fun q mem => (hq q mem).1
    have q0 := prod_pos fun q mem => (hq q mem).one_sub.1
    rw [message_pool_pair]
    simp only [message_pool, prod_append]
    apply odds_injective ((uncertain_div_add p1 p0).updateBelief (uncertain_div_add q1 q0))
      (uncertain_div_add (mul_pos p1 q1) (mul_pos p0 q0))
    rw [odds_updateBelief (uncertain_div_add p1 p0) (uncertain_div_add q1 q0), odds_div_add p1 p0,
      odds_div_add q1 q0, odds_div_add (mul_pos p1 q1) (mul_pos p0 q0), div_mul_div]

theorem table_single (g : Gate) (x y : Bool) : (g.table [x] y : K) = if x = y then 1 else 0 := by
  cases g <;> cases x <;> cases y <;> rfl

theorem table_append (g : Gate) (xs ys : List Bool) (y : Bool) :
    (∑ a ∈ [false, true], ∑ b ∈ [false, true], g.table [a, b] y * g.table xs a * g.table ys b) =
      (g.table (xs ++ ys) y : K) := by
  have ite_eq (b : Bool) : (if b then 1 else 0 : K) = bif b then 1 else 0 := by cases b <;> rfl
  simp only [table, ite_eq]
  cases g <;> simp only [allows, List.all_append, List.any_append, sum_cons, sum_nil]
  · cases xs.all id <;> cases ys.all id <;> cases y <;> simp
  · cases xs.any id <;> cases ys.any id <;> cases y <;> simp
  · cases y
    · cases xs.all (· == false) <;> cases ys.all (· == false) <;> simp
    · cases xs.all (· == true) <;> cases ys.all (· == true) <;> simp

end Gate

namespace BinaryCircuit

variable {g : Gate} {levels : Nat} {parts : List BinaryCircuit}

/-- What holds of single parts, and survives joining two halves, holds of the joined circuit. -/
theorem join_induction {P : List BinaryCircuit → BinaryCircuit → Prop} (single : ∀ c, P [c] c)
    (append : ∀ ls rs l r, P ls l → P rs r → P (ls ++ rs) (gate g l r))
    (nonempty : 0 < parts.length) (fits : parts.length ≤ 2 ^ levels) :
    P parts (join g levels parts) := by
  induction levels generalizing parts with
  | zero =>
    obtain ⟨c, rfl⟩ := List.length_eq_one_iff.mp (show parts.length = 1 by omega)
    exact single c
  | succ levels ih =>
    have := Nat.two_pow_pos levels
    unfold join
    split
    · exact ih nonempty ‹_›
    · simpa using append _ _ _ _ (ih (parts := parts.take (2 ^ levels)) (by grind) (by grind))
        (ih (parts := parts.drop (2 ^ levels)) (by grind) (by grind))

theorem depth_join {d : Nat} (shallow : ∀ c ∈ parts, c.depth ≤ d) :
    (join g levels parts).depth ≤ d + levels := by
  induction levels generalizing parts with
  | zero => cases parts <;> simp_all [join, depth]
  | succ levels ih =>
    have := ih shallow
    have := ih (parts := parts.take (2 ^ levels)) fun c mem => shallow c (List.mem_of_mem_take mem)
    have := ih (parts := parts.drop (2 ^ levels)) fun c mem => shallow c (List.mem_of_mem_drop mem)
    rw [join]
    split
    · omega
    · rw [depth]
      omega

theorem uncertain_message {p : Nat → K} (h : ∀ i, Uncertain (p i)) :
    ∀ c : BinaryCircuit, Uncertain (c.message p)
  | leaf i => h i
  | gate g l r => g.uncertain_message_pair (uncertain_message h l) (uncertain_message h r)

theorem message_join {p : Nat → K} (h : ∀ i, Uncertain (p i)) (nonempty : 0 < parts.length)
    (fits : parts.length ≤ 2 ^ levels) :
    (join g levels parts).message p = g.message (parts.map (message p)) := by
  refine join_induction (P := fun parts c => c.message p = g.message (parts.map (message p)))
    (fun c => (g.message_single _).symm) (fun ls rs l r hl hr => ?_) nonempty fits
  rw [message, hl, hr, List.map_append, g.message_append] <;>
    exact List.forall_mem_map.mpr fun c _ => uncertain_message h c

theorem table_join (x : Nat → Bool) {leaves : List Nat} (nonempty : 0 < leaves.length)
    (fits : leaves.length ≤ 2 ^ levels) :
    (join g levels (leaves.map leaf)).table x = (g.table (leaves.map x) : Bool → K) := by
  refine join_induction (P := fun parts c => ∀ leaves : List Nat, leaves.map leaf = parts →
    c.table x = (g.table (leaves.map x) : Bool → K)) (fun c leaves eq => ?_)
    (fun ls rs l r hl hr leaves eq => ?_) (by simpa) (by simpa) leaves rfl
  · obtain ⟨i, rfl, rfl⟩ := List.map_eq_singleton_iff.mp eq
    exact funext fun y => (g.table_single (x i) y).symm
  · obtain ⟨first, second, rfl, left, right⟩ := List.map_eq_append_iff.mp eq
    funext y
    rw [table, hl first left, hr second right, List.map_append, g.table_append]

end BinaryCircuit
end BPVerify
