import BPVerify.Rewrite.Shape

/-! # The constraints force each new variable, and then the roots give the old weight -/

namespace BPVerify

namespace Connective

variable (c : Connective)

theorem apply_lt (r s : Nat) : c.apply r s < 2 := by
  cases c <;> simp only [apply] <;> split <;> omega

theorem unit_lt : c.unit < 2 := by cases c <;> decide

theorem apply_assoc (r s t : Nat) : c.apply (c.apply r s) t = c.apply r (c.apply s t) := by
  cases c <;> grind [apply]

theorem apply_left_comm (r s t : Nat) : c.apply r (c.apply s t) = c.apply s (c.apply r t) := by
  cases c <;> grind [apply]

theorem fold_pair (r s : Nat) : c.fold [r, s] = c.apply r s := by
  cases c <;> grind [fold, apply, unit]

theorem fold_append_units (inputs : List Nat) (n : Nat) :
    c.fold (inputs ++ List.replicate n c.unit) = c.fold inputs := by
  have units : c.fold (List.replicate n c.unit) = c.unit := by
    induction n with
    | zero => rfl
    | succ n ih => exact (congrArg (c.apply c.unit) ih).trans (by cases c <;> rfl)
  rw [fold, List.foldr_append, ← fold, units, fold]

/-- Two inputs at the end may be combined, and moved to the front. -/
theorem fold_append_pair (inputs : List Nat) (r s : Nat) :
    c.fold (inputs ++ [r, s]) = c.fold (c.apply r s :: inputs) := by
  induction inputs with
  | nil => exact (c.apply_assoc ..).symm
  | cons t inputs ih => exact (congrArg (c.apply t) ih).trans (c.apply_left_comm ..)

/-- The state of the wire at position `i` of a heap with `n` cells, given the factor's row. -/
def wire (n : Nat) (row : List Nat) (i : Nat) : Nat :=
  if 2 ≤ i ∧ i ≤ n then c.apply (wire n row (2 * i)) (wire n row (2 * i + 1))
  else row.getD (i - n) 0
termination_by n + 1 - i

variable {c} {n i : Nat} {row : List Nat}

theorem wire_of_cell (two : 2 ≤ i) (le : i ≤ n) :
    c.wire n row i = c.apply (c.wire n row (2 * i)) (c.wire n row (2 * i + 1)) := by
  rw [wire, if_pos ⟨two, le⟩]

theorem wire_of_leaf (leaf : i = 1 ∨ n < i) : c.wire n row i = row.getD (i - n) 0 := by
  rw [wire, if_neg (by omega)]

theorem wire_lt (binary : ∀ s ∈ row, s < 2) : c.wire n row i < 2 := by
  rw [wire]
  split
  · exact c.apply_lt ..
  · by_cases inside : i - n < row.length <;> simp [inside, binary]

/-- Each cut through the heap folds to the same value. -/
private theorem fold_cut (k : Nat) (le : k + 1 ≤ n) :
    c.fold ((List.range' (k + 2) (k + 2)).map (c.wire n row)) =
      c.fold [c.wire n row 2, c.wire n row 3] := by
  induction k with
  | zero => rfl
  | succ k ih =>
    have cut : List.range' (k + 1 + 2) (k + 1 + 2) =
        List.range' (k + 2 + 1) (k + 1) ++ [2 * (k + 2), 2 * (k + 2) + 1] := by
      rw [← List.range'_append_1 (m := k + 1) (n := 2),
        show k + 1 + 2 + (k + 1) = 2 * (k + 2) by omega]
      rfl
    rw [← ih (by omega), cut, List.map_append, List.map_cons, List.map_singleton, fold_append_pair,
      ← wire_of_cell (by omega) (by omega)]
    rfl

theorem leaves_eq {first : Nat} {inputs : List Nat} (length : inputs.length = n + 1) :
    (List.range' (n + 1) (n + 1)).map (c.wire n (first :: inputs)) = inputs :=
  List.ext_getElem (by simp [length]) fun j _ lt => by
    rw [List.getElem_map, List.getElem_range', wire_of_leaf (by omega),
      show n + 1 + 1 * j - n = j + 1 by omega]
    simp [lt]

theorem fold_wires {first : Nat} {inputs : List Nat} (pos : 1 ≤ n)
    (length : inputs.length = n + 1) :
    c.fold [c.wire n (first :: inputs) 2, c.wire n (first :: inputs) 3] = c.fold inputs := by
  rw [← fold_cut (n - 1) (by omega), show n - 1 + 2 = n + 1 by omega, leaves_eq length]

end Connective

namespace Rewrite

open Connective

variable {K : Type} {V F : Nat} {G : FactorGraph K V F} {connective : Fin F → Connective}
  {a : Fin F} {v : Fin V} {x : Assignment V} {y : Wire V F → Nat} {f : Piece V F}

variable (G connective) in
/-- The states that the old variables' states force on all wires. -/
def extend (x : Assignment V) : Wire V F → Nat
  | .copy v _ => x v
  | .inner a i => (connective a).wire (cells (arity G a)) ((G.scope a).map x) i

theorem extend_pin (mem : v ∈ G.scope a) : extend G connective x (.inner a (pin G a v)) = x v := by
  rw [extend, wire_of_leaf (by have := pin_range mem; omega), pin, position_sub]
  simp [List.idxOf_lt_length_of_mem mem]

variable (G connective) in
/-- What a constraint requires. -/
def Requires (y : Wire V F → Nat) : Piece V F → Prop
  | .cell a i =>
    y (.inner a i) = (connective a).apply (y (.inner a (2 * i))) (y (.inner a (2 * i + 1)))
  | .link v i => y (.copy v (i / 2)) = y (.copy v i)
  | .relay a v => y (.copy v (above (plug G a v))) = y (.inner a (pin G a v))

theorem requires_extend (mem : f ∈ constraints G) :
    Requires G connective (extend G connective x) f := by
  obtain ⟨present, below⟩ := mem_constraints.mp mem
  cases f with
  | cell a i => exact wire_of_cell (by have := present.1; have := below a; grind) present.2
  | link => rfl
  | relay => exact (extend_pin present.2).symm

section Forced
variable (meets : ∀ f ∈ constraints G, Requires G connective y f)
include meets

theorem copy_forced {i : Nat} (mem : .copy v i ∈ wires G) : y (.copy v i) = y (.copy v 1) := by
  induction i using Nat.strongRecOn with | _ i ih =>
  rw [copy_mem_wires] at mem
  by_cases root : i = 1
  · rw [root]
  · rw [← ih (i / 2) (by omega) (copy_mem_wires.mpr (by omega))]
    exact (meets (.link v i) (mem_constraints.mpr ⟨⟨by omega, mem.2⟩, nofun⟩)).symm

theorem inner_forced {i : Nat} (mem : .inner a i ∈ wires G) :
    y (.inner a i) = extend G connective (fun v => y (.copy v 1)) (.inner a i) := by
  obtain ⟨wide, one, le⟩ := inner_mem_wires.mp mem
  by_cases cell : 2 ≤ i ∧ i ≤ cells (arity G a)
  · have gate : y (.inner a i) = _ :=
      meets (.cell a i) (mem_constraints.mpr ⟨⟨one, cell.2⟩, by simp; omega⟩)
    rw [gate, inner_forced (i := 2 * i) (inner_mem_wires.mpr (by omega)),
      inner_forced (i := 2 * i + 1) (inner_mem_wires.mpr (by omega))]
    exact (wire_of_cell cell.1 cell.2).symm
  · have lt : i - cells (arity G a) < (G.scope a).length := by
      simp only [cells, arity] at *
      omega
    obtain ⟨v, member, rfl⟩ : ∃ v ∈ G.scope a, pin G a v = i := ⟨_, List.getElem_mem lt, by
      have := cells_pos (arity G a)
      rw [pin, (G.scope_nodup a).idxOf_getElem, position]
      split <;> omega⟩
    rw [extend_pin member, ← copy_forced meets (plugged_mem_wires member)]
    exact (meets (.relay a v) (mem_constraints.mpr ⟨⟨wide, member⟩, nofun⟩)).symm
termination_by cells (arity G a) + 1 - i

end Forced

variable [OrderedField K]

open Classical in
theorem table_constraint (mem : f ∈ constraints G) :
    table G connective f ((scope G f).map y) = if Requires G connective y f then 1 else 0 := by
  obtain ⟨present, below⟩ := mem_constraints.mp mem
  cases f with
  | cell a i =>
    have other : i ≠ 1 := fun root => below a (root ▸ rfl)
    have wide : ¬ arity G a < 3 := by have ⟨_, le⟩ := present; rw [cells] at le; omega
    refine Eq.trans (if_neg other) (ite_congr ?_ (fun _ => rfl) fun _ => rfl)
    simp [scope, wide, fold_pair, Requires]
  | link | relay => exact ite_congr rfl (fun _ => rfl) fun _ => rfl

/-- The root's entry, on the forced states, is its factor's. -/
theorem table_root (splits : G.Splits connective) (binary : ∀ v, x v < 2) :
    table G connective (.cell a 1) ((scope G (.cell a 1)).map (extend G connective x)) =
      G.entry a x := by
  rw [table, if_pos rfl, scope, FactorGraph.entry]
  split
  · simp [show arity G a - 3 = 0 by omega, extend, Function.comp_def]
  have length : ((G.scope a).map x).length = arity G a := List.length_map _
  have states : ∀ s ∈ (G.scope a).map x, s < 2 := List.forall_mem_map.mpr fun v _ => binary v
  simp only [List.map_cons, List.map_nil, extend]
  generalize (G.scope a).map x = row at length states
  obtain _ | ⟨first, inputs⟩ := row
  · simp at length; omega
  have count : inputs.length = cells (arity G a) + 1 := by simp at length; rw [cells]; omega
  rw [wire_of_leaf (.inl rfl), Nat.sub_eq_zero_of_le (cells_pos _)]
  by_cases ternary : arity G a = 3
  · rw [ternary] at count ⊢
    exact congrArg (fun rest => G.table a (first :: rest)) (leaves_eq (n := 1) count)
  obtain ⟨top, folds⟩ := splits.folds a (by change 4 ≤ arity G a; omega)
  rw [folds first inputs length states, ← fold_wires (first := first) (cells_pos _) count,
    ← fold_append_units _ _ (arity G a - 3)]
  refine folds first _ (by change _ = arity G a; simp; omega) ?_
  simp +contextual [states first, wire_lt states, unit_lt]

theorem extends_named (splits : G.Splits connective) :
    (named G connective).Extends G (.copy · 1) (extend G connective) where
  root_mem _ := copy_mem_wires.mpr ⟨Nat.le_refl 1, cells_pos _⟩
  extend_root _ _ := rfl
  extend_lt x binary
    | .copy v _ => binary v
    | .inner .. => wire_lt (List.forall_mem_map.mpr fun v _ => binary v)
  weight_extend x binary := by
    simp only [NamedGraph.weight, named, pieces, prod_append, prod_map, table_root splits binary]
    rw [prod_eq_one (l := constraints G) fun f mem => by
      rw [table_constraint mem, if_pos (requires_extend mem)], mul_one]
    rfl
  forced y nonzero w mem := by
    have meets (f) (mem : f ∈ constraints G) : Requires G connective y f :=
      Classical.byContradiction fun fails => nonzero <|
        prod_eq_zero (List.mem_append_right _ mem) ((table_constraint mem).trans (if_neg fails))
    cases w
    · exact copy_forced meets mem
    · exact inner_forced meets mem

/-- Every entry is an old one, or 0, or 1. -/
theorem table_cases {P : K → Prop} (old : ∀ a row, P (G.table a row)) (zero : P 0) (one : P 1)
    (f : Piece V F) (row : List Nat) : P (table G connective f row) := by
  cases f <;> simp only [table, Connective.table] <;> repeat' split
  all_goals first | assumption | exact old ..

end Rewrite

namespace FactorGraph

variable {K : Type} [OrderedField K] {V F : Nat} (G : FactorGraph K V F)
  (connective : Fin F → Connective)

/-- The rewritten graph. -/
def rewritten : FactorGraph K (Rewrite.wires G).length (Rewrite.pieces G).length :=
  (Rewrite.named G connective).graph

/-- The variable of the rewritten graph that stands for `v`: its first copy. -/
def renamed (v : Fin V) : Fin (Rewrite.wires G).length :=
  ⟨(Rewrite.wires G).idxOf (.copy v 1), List.idxOf_lt_length_of_mem
    (Rewrite.copy_mem_wires.mpr ⟨Nat.le_refl 1, Rewrite.cells_pos _⟩)⟩

end FactorGraph
end BPVerify
