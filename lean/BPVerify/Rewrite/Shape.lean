import BPVerify.Rewrite.Defs
import BPVerify.Rewrite.Named

/-! # The rewritten graph is well formed, narrow and small -/

namespace BPVerify.Rewrite

open FactorGraph

variable {K : Type} {V F : Nat} {G : FactorGraph K V F} {a b : Fin F} {u v : Fin V} {i : Nat}
  {f g : Piece V F} {x : Wire V F}

variable (G) in
/-- Which pieces there are. -/
def Present : Piece V F → Prop
  | .cell a i => 1 ≤ i ∧ i ≤ cells (arity G a)
  | .link v i => 2 ≤ i ∧ i ≤ cells (degree G v)
  | .relay a v => 3 ≤ arity G a ∧ v ∈ G.scope a

theorem mem_constraints : f ∈ constraints G ↔ Present G f ∧ ∀ a, f ≠ .cell a 1 := by
  cases f <;> simp [constraints, Present, List.mem_range'_1, cells] <;> grind

theorem mem_pieces : f ∈ pieces G ↔ Present G f := by
  rw [pieces, List.mem_append, mem_constraints]
  cases f <;> simp [Present, cells] <;> grind

theorem copy_mem_wires : .copy v i ∈ wires G ↔ 1 ≤ i ∧ i ≤ cells (degree G v) := by
  simp [wires, List.mem_range'_1]
  grind

theorem inner_mem_wires :
    .inner a i ∈ wires G ↔ 3 ≤ arity G a ∧ 1 ≤ i ∧ i ≤ 2 * cells (arity G a) + 1 := by
  simp [wires, List.mem_range'_1]
  grind

/-- A neighbour's position is the root's, or one just after the cells. -/
theorem plug_range (mem : v ∈ G.scope a) : plug G a v = 1 ∨
    cells (degree G v) < plug G a v ∧ plug G a v ≤ 2 * cells (degree G v) + 1 := by
  have : _ < degree G v := List.idxOf_lt_length_of_mem (mem_factorsOf.mpr mem)
  simp only [plug, position, cells]
  split <;> omega

theorem pin_range (mem : v ∈ G.scope a) : pin G a v = 1 ∨
    cells (arity G a) < pin G a v ∧ pin G a v ≤ 2 * cells (arity G a) + 1 := by
  have : _ < arity G a := List.idxOf_lt_length_of_mem mem
  simp only [pin, position, cells]
  split <;> omega

theorem position_sub (k j : Nat) : position k j - cells k = j := by
  simp only [position, cells]
  split <;> omega

private theorem eq_of_position_eq {n k : Nat} {l : List (Fin n)} {p q : Fin n} (hp : p ∈ l)
    (hq : q ∈ l) (same : position k (l.idxOf p) = position k (l.idxOf q)) : p = q := by
  have index : l.idxOf p = l.idxOf q := by rw [← position_sub k (l.idxOf p), same, position_sub]
  rw [← List.getElem_idxOf (List.idxOf_lt_length_of_mem hp),
    ← List.getElem_idxOf (List.idxOf_lt_length_of_mem hq)]
  simp only [index]

theorem plug_injective (ha : v ∈ G.scope a) (hb : v ∈ G.scope b) (same : plug G a v = plug G b v) :
    a = b := eq_of_position_eq (mem_factorsOf.mpr ha) (mem_factorsOf.mpr hb) same

theorem pin_injective (hu : u ∈ G.scope a) (hv : v ∈ G.scope a) (same : pin G a u = pin G a v) :
    u = v := eq_of_position_eq hu hv same

variable (G) in
/-- The edges of the rewritten graph. -/
inductive Touches : Piece V F → Wire V F → Prop
  | link {v i j} : 2 ≤ i → i ≤ cells (degree G v) → j = i / 2 ∨ j = i →
    Touches (.link v i) (.copy v j)
  | direct {a v j} : arity G a < 3 → v ∈ G.scope a → j = above (plug G a v) →
    Touches (.cell a 1) (.copy v j)
  | cell {a i j} : 3 ≤ arity G a → 1 ≤ i → i ≤ cells (arity G a) → j = i ∨ j / 2 = i →
    Touches (.cell a i) (.inner a j)
  | plug {a v j} : 3 ≤ arity G a → v ∈ G.scope a → j = above (plug G a v) →
    Touches (.relay a v) (.copy v j)
  | pin {a v j} : 3 ≤ arity G a → v ∈ G.scope a → j = pin G a v → Touches (.relay a v) (.inner a j)

theorem touches (listed : f ∈ pieces G) (mem : x ∈ scope G f) : Touches G f x := by
  cases f <;> obtain ⟨first, second⟩ := mem_pieces.mp listed <;> rw [scope] at mem
  case cell a i =>
    split at mem
    · obtain ⟨v, member, rfl⟩ := List.mem_map.mp mem
      obtain rfl : i = 1 := by rw [cells] at second; omega
      exact .direct ‹_› member rfl
    · simp only [List.mem_cons, List.not_mem_nil, or_false] at mem
      obtain rfl | rfl | rfl := mem <;> exact .cell (by omega) first second (by omega)
  all_goals simp only [List.mem_cons, List.not_mem_nil, or_false] at mem
  case link => obtain rfl | rfl := mem <;> exact .link first second (by omega)
  case relay =>
    obtain rfl | rfl := mem
    · exact .plug first second rfl
    · exact .pin first second rfl

theorem cells_pos (k : Nat) : 1 ≤ cells k := Nat.le_max_left ..

theorem plugged_mem_wires (mem : v ∈ G.scope a) : .copy v (above (plug G a v)) ∈ wires G := by
  have := plug_range mem
  have := cells_pos (degree G v)
  rw [copy_mem_wires, above]
  omega

theorem Touches.mem_wires (h : Touches G f x) : x ∈ wires G := by
  cases h with
  | link => rw [copy_mem_wires]; omega
  | direct _ mem eq | plug _ mem eq => exact eq ▸ plugged_mem_wires mem
  | cell => rw [inner_mem_wires]; omega
  | pin _ mem => have := pin_range mem; rw [inner_mem_wires]; omega

private theorem nodup_tagged {ι γ : Type} {n : Nat} {items : Fin n → List ι} {tag : Fin n → ι → γ}
    (distinct : ∀ k, (items k).Nodup)
    (injective : ∀ k i k' i', tag k i = tag k' i' → k = k' ∧ i = i') :
    ((List.finRange n).flatMap fun k => (items k).map (tag k)).Nodup := by
  refine List.pairwise_flatMap.mpr ⟨fun k _ => List.pairwise_map.mpr <|
    (distinct k).imp fun ne same => ne (injective _ _ _ _ same).2, (nodup_finRange n).imp ?_⟩
  intro k k' ne _ first _ second same
  obtain ⟨_, _, rfl⟩ := List.mem_map.mp first
  obtain ⟨_, _, rfl⟩ := List.mem_map.mp second
  exact ne (injective _ _ _ _ same).1

theorem wires_nodup : (wires G).Nodup :=
  List.nodup_append.mpr ⟨nodup_tagged (fun _ => List.nodup_range') (by simp),
    nodup_tagged (fun _ => List.nodup_range') (by simp), by simp; grind⟩

theorem pieces_nodup : (pieces G).Nodup := by
  refine List.nodup_append.mpr ⟨List.pairwise_map.mpr ((nodup_finRange F).imp (by simp)),
    List.nodup_append.mpr ⟨nodup_tagged (fun _ => List.nodup_range') (by simp),
      List.nodup_append.mpr ⟨nodup_tagged (fun _ => List.nodup_range') (by simp),
        nodup_tagged (fun a => ?_) (by simp), by simp; grind⟩, by simp; grind⟩, ?_⟩
  · split
    · exact List.nodup_nil
    · exact G.scope_nodup a
  · intro _ root _ other same
    obtain ⟨a, _, rfl⟩ := List.mem_map.mp root
    exact (mem_constraints.mp other).2 a same.symm

theorem scope_nodup (listed : f ∈ pieces G) : (scope G f).Nodup := by
  cases f <;> obtain ⟨first, _⟩ := mem_pieces.mp listed <;> rw [scope]
  · split
    · exact List.pairwise_map.mpr ((G.scope_nodup _).imp (by simp +contextual))
    · simp; omega
  · simp; omega
  · simp

variable [OrderedField K] {connective : Fin F → Connective}

variable (G connective) in
/-- The rewritten graph, with its names. -/
def named : NamedGraph K (Wire V F) (Piece V F) :=
  ⟨wires G, pieces G, scope G, table G connective, wires_nodup, pieces_nodup, fun _ => scope_nodup,
    fun _ listed _ mem => (touches listed mem).mem_wires⟩

/-- A copy meets what is at its own position, and at its two children's. -/
theorem degree_copy_le {w} (name : (named G connective).variables.get w = .copy v i) :
    ((named G connective).graph.factorsOf w).length ≤ 3 := by
  have := cells_pos (degree G v)
  have range := @plug_range _ _ _ G (v := v)
  refine NamedGraph.degree_le w (fun | .link _ j => j | .cell a _ | .relay a _ => plug G a v)
    [i, 2 * i, 2 * i + 1] (fun f listed mem => ?_) fun f hf g hg first second same => ?_
  · cases touches listed (name ▸ mem) <;> simp only [List.mem_cons, List.not_mem_nil, or_false] <;>
      clear name mem listed <;> grind [above]
  · have injective := @plug_injective _ _ _ G (v := v)
    cases touches hf (name ▸ first) <;> cases touches hg (name ▸ second) <;>
      simp only at same <;> clear name first second hf hg <;> grind

/-- A wire meets the cell above it, and either its own cell or a relay. -/
theorem degree_inner_le {w} (name : (named G connective).variables.get w = .inner a i) :
    ((named G connective).graph.factorsOf w).length ≤ 2 := by
  refine NamedGraph.degree_le w (fun | .cell _ j => decide (j = above i) | _ => false) [false, true]
    (fun _ _ _ => by simp) fun f hf g hg first second same => ?_
  have range := @pin_range _ _ _ G a
  have injective := @pin_injective _ _ _ G a
  cases touches hf (name ▸ first) <;> cases touches hg (name ▸ second) <;>
    simp only at same <;> clear name first second hf hg <;> grind [above]

omit [OrderedField K] in
theorem length_scope_le : (scope G f).length ≤ 3 := by
  cases f <;> simp only [scope] <;> grind [arity]

theorem narrow : (named G connective).graph.Narrow where
  binary _ := rfl
  arity_le a := NamedGraph.length_scope a ▸ length_scope_le
  degree_le w := by
    cases name : (named G connective).variables.get w
    · exact degree_copy_le name
    · exact Nat.le_succ_of_le (degree_inner_le name)
  degree_le_of_ternary a ternary w mem := by
    cases name : (named G connective).variables.get w
    · have mem := name ▸ NamedGraph.get_mem_scope mem
      rw [NamedGraph.length_scope] at ternary
      generalize (named G connective).factors.get a = f at mem ternary
      clear name
      cases f <;> simp only [named, scope] at mem ternary <;> grind [arity]
    · exact degree_inner_le name

private theorem length_flatMap_le {ι γ δ : Type} {l : List ι} {p : ι → List γ} {q : ι → List δ}
    (c : Nat) (each : ∀ i, (p i).length ≤ c * (q i).length) :
    (l.flatMap p).length ≤ c * (l.flatMap q).length := by
  induction l with
  | nil => simp
  | cons i l ih =>
    simp only [List.flatMap_cons, List.length_append, Nat.mul_add]
    exact Nat.add_le_add (each i) ih

omit [OrderedField K] in
private theorem length_scopes_le {ι : Type} (l : List ι) (piece : ι → Piece V F) (c : Nat)
    (each : ∀ i, (scope G (piece i)).length ≤ c) :
    ((l.map piece).flatMap (scope G)).length ≤ c * l.length := by
  rw [List.flatMap_map]
  simpa only [List.flatMap_singleton'] using
    length_flatMap_le (l := l) (q := fun i => [i]) c (by simpa using each)

/-- For each old edge: one for roots, three for other cells, two for links and two for relays. -/
theorem length_edges_le : (named G connective).graph.edges.length ≤ 8 * G.edges.length := by
  have roots : (((List.finRange F).map (Piece.cell · 1)).flatMap (scope G)).length ≤
      1 * G.edges.length := by
    rw [List.flatMap_map]
    exact length_flatMap_le 1 fun a => by simp only [scope]; grind [arity]
  have gates : ((List.finRange F).flatMap fun a =>
      ((List.range' 2 (cells (arity G a) - 1)).map (.cell a)).flatMap (scope G)).length ≤
      3 * G.edges.length :=
    length_flatMap_le 3 fun a => Nat.le_trans (length_scopes_le _ _ 3 fun _ => length_scope_le)
      (by simp [cells, arity]; omega)
  have links : ((List.finRange V).flatMap fun v =>
      ((List.range' 2 (cells (degree G v) - 1)).map (.link v)).flatMap (scope G)).length ≤
      2 * ((List.finRange V).flatMap fun v => (G.factorsOf v).map (·, v)).length :=
    length_flatMap_le 2 fun v => Nat.le_trans (length_scopes_le _ _ 2 fun _ => Nat.le_refl 2)
      (by simp [cells, degree]; omega)
  have byVariable : ((List.finRange V).flatMap fun v => (G.factorsOf v).map (·, v)).length ≤
      G.edges.length :=
    (nodup_tagged (tag := fun v a => (a, v)) (fun _ => nodup_factorsOf) (by simp +contextual))
      |>.length_le_of_subset fun ⟨a, v⟩ => by simp [edges, mem_factorsOf]; grind
  have relays : ((List.finRange F).flatMap fun a =>
      ((if arity G a < 3 then [] else G.scope a).map (.relay a)).flatMap (scope G)).length ≤
      2 * G.edges.length :=
    length_flatMap_le 2 fun a => Nat.le_trans (length_scopes_le _ _ 2 fun _ => Nat.le_refl 2)
      (by split <;> simp)
  rw [NamedGraph.length_edges]
  simp only [named, pieces, constraints, List.flatMap_append, List.length_append,
    List.flatMap_assoc]
  omega

end BPVerify.Rewrite
