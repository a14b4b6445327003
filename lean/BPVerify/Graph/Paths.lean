import BPVerify.Graph.Defs

/-! # Lemmas on paths and walks, and a list of all paths of a finite graph -/

namespace BPVerify

variable {α : Type} {adjacent : α → α → Prop} {u w z x : α} {nodes : List α}

namespace Path

theorem nodup (h : Path adjacent u z nodes) : nodes.Nodup := by induction h <;> simp [*]

theorem two_le_length (h : Path adjacent u z nodes) (ne : u ≠ z) : 2 ≤ nodes.length := by
  cases h with
  | single => exact (ne rfl).elim
  | cons _ _ rest => cases rest <;> simp

theorem exists_suffix (h : Path adjacent u z nodes) (mem : x ∈ nodes) :
    ∃ part, Path adjacent x z part ∧ part ⊆ nodes := by
  induction h with
  | single u => exact ⟨[u], List.mem_singleton.mp mem ▸ .single x, by simp⟩
  | cons edge fresh rest ih =>
    rcases List.mem_cons.mp mem with rfl | later
    · exact ⟨_, .cons edge fresh rest, by simp⟩
    · exact (ih later).imp fun _ h => ⟨h.1, List.subset_cons_of_subset _ h.2⟩

theorem exists_prefix (h : Path adjacent u z nodes) (mem : x ∈ nodes) :
    ∃ part, Path adjacent u x part ∧ part ⊆ nodes := by
  induction h with
  | single u => exact ⟨[u], List.mem_singleton.mp mem ▸ .single x, by simp⟩
  | cons edge fresh rest ih =>
    rcases List.mem_cons.mp mem with rfl | later
    · exact ⟨[x], .single x, by simp⟩
    · obtain ⟨part, path, subset⟩ := ih later
      exact ⟨_, .cons edge (mt (subset ·) fresh) path, List.cons_subset_cons _ subset⟩

/-- With no cycles, a step that does not turn straight back extends a path. -/
theorem extend (acyclic : Acyclic adjacent) (h : Path adjacent u z (u :: w :: nodes))
    (edge : adjacent x u) (moves : x ≠ u) (onward : x ≠ w) :
    Path adjacent x z (x :: u :: w :: nodes) := by
  refine .cons edge (fun mem => ?_) h
  cases h with
  | cons first fresh rest =>
    obtain ⟨part, path, subset⟩ := rest.exists_prefix (x := x) (by simpa [moves] using mem)
    have := path.two_le_length (by cases rest <;> exact onward.symm)
    exact acyclic u x _ (.cons first (mt (subset ·) fresh) path) (by simp; omega) edge

end Path

/-- A walk from one node to another, on `allowed` nodes alone. It may repeat nodes. -/
inductive Walk (adjacent : α → α → Prop) (allowed : α → Prop) : α → α → Prop
  | stay {u : α} : allowed u → Walk adjacent allowed u u
  | step {u w z : α} :
    allowed u → adjacent u w → Walk adjacent allowed w z → Walk adjacent allowed u z

namespace Walk

variable {allowed more : α → Prop}

theorem mono (h : Walk adjacent allowed u z) (wider : ∀ x, allowed x → more x) :
    Walk adjacent more u z := by
  induction h with
  | stay ok => exact .stay (wider _ ok)
  | step ok edge _ ih => exact .step (wider _ ok) edge ih

/-- Two walks to one node join into a walk between their starts. -/
theorem join (symm : ∀ a b, adjacent a b → adjacent b a) (h : Walk adjacent allowed u z)
    (h' : Walk adjacent allowed w z) : Walk adjacent allowed u w := by
  have back {a b : α} (walk : Walk adjacent allowed a b) :
      Walk adjacent allowed a w → Walk adjacent allowed b w := by
    induction walk with
    | stay => exact id
    | step _ edge rest ih =>
      exact fun tail => ih (.step (by cases rest <;> assumption) (symm _ _ edge) tail)
  induction h with
  | stay => exact back h' (.stay (by cases h' <;> assumption))
  | step ok edge _ ih => exact .step ok edge (ih h')

/-- Cutting out its loops turns a walk into a path. -/
theorem exists_path (h : Walk adjacent allowed u z) :
    ∃ nodes, Path adjacent u z nodes ∧ ∀ x ∈ nodes, allowed x := by
  induction h with
  | stay ok => exact ⟨_, .single _, by simpa using ok⟩
  | @step u _ _ ok edge _ ih =>
    obtain ⟨nodes, path, inside⟩ := ih
    by_cases mem : u ∈ nodes
    · exact (path.exists_suffix mem).imp fun _ h => ⟨h.1, fun x hx => inside x (h.2 hx)⟩
    · exact ⟨_, .cons edge mem path, List.forall_mem_cons.mpr ⟨ok, inside⟩⟩

end Walk

variable [DecidableEq α] [DecidableRel adjacent] {all : List α}

/-- The start, end and nodes of every path with `k` edges. -/
def pathsOfLength (adjacent : α → α → Prop) [DecidableRel adjacent] (all : List α) :
    Nat → List (α × α × List α)
  | 0 => all.map fun u => (u, u, [u])
  | k + 1 => (pathsOfLength adjacent all k).flatMap fun (w, z, nodes) =>
    (all.filter fun u => adjacent u w ∧ u ∉ nodes).map fun u => (u, z, u :: nodes)

theorem mem_pathsOfLength (complete : ∀ a, a ∈ all) {k : Nat} :
    (u, z, nodes) ∈ pathsOfLength adjacent all k ↔
      Path adjacent u z nodes ∧ nodes.length = k + 1 := by
  induction k generalizing u nodes z with
  | zero =>
    simp only [pathsOfLength, List.mem_map, Prod.mk.injEq]
    refine ⟨by rintro ⟨_, _, rfl, rfl, rfl⟩; exact ⟨.single _, rfl⟩, fun ⟨path, length⟩ => ?_⟩
    cases path with
    | single => exact ⟨u, complete u, rfl, rfl, rfl⟩
    | cons _ _ rest => cases rest <;> simp at length
  | succ k ih =>
    simp only [pathsOfLength, List.mem_flatMap, List.mem_map, List.mem_filter, Prod.mk.injEq,
      decide_eq_true_eq, Prod.exists, ih]
    constructor
    · rintro ⟨_, _, _, ⟨rest, length⟩, _, ⟨_, edge, fresh⟩, rfl, rfl, rfl⟩
      exact ⟨.cons edge fresh rest, by simp [length]⟩
    · rintro ⟨path, length⟩
      cases path with
      | single => simp at length
      | cons edge fresh rest =>
        exact ⟨_, _, _, ⟨rest, by simpa using length⟩, u, ⟨complete u, edge, fresh⟩, rfl, rfl, rfl⟩

/-- On a finite graph, a property of all paths can be checked by listing them. -/
@[reducible] def decidableForallPath (complete : ∀ a, a ∈ all) (P : α → α → List α → Prop)
    [∀ u z nodes, Decidable (P u z nodes)] :
    Decidable (∀ u z nodes, Path adjacent u z nodes → P u z nodes) :=
  decidable_of_iff (∀ k < all.length, ∀ p ∈ pathsOfLength adjacent all k, P p.1 p.2.1 p.2.2) <| by
    refine ⟨fun h u z nodes path => ?_, fun h k _ p mem => ?_⟩
    · have := path.nodup.length_le_of_subset fun a _ => complete a
      have : 0 < nodes.length := by cases path <;> simp
      exact h (nodes.length - 1) (by omega) _ ((mem_pathsOfLength complete).mpr ⟨path, by omega⟩)
    · exact h _ _ _ ((mem_pathsOfLength complete).mp mem).1

end BPVerify
