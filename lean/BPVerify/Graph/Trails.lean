import BPVerify.Graph.Paths

/-!
# Walks that never turn straight back

A bound on the length of such walks says at once that a graph has no cycle, and what its diameter
is. It survives replacing each node by a tree.
-/

namespace BPVerify

variable {α β : Type} {adjacent : α → α → Prop} {u w x y z : α} {nodes : List α} {d n : Nat}

/-- A walk of `n + 1` edges starts with the step from `x` to `y`, and never turns straight back. -/
inductive Trail (adjacent : α → α → Prop) : α → α → Nat → Prop
  | edge {x y : α} : adjacent x y → Trail adjacent x y 0
  | cons {x y z : α} {n : Nat} :
    adjacent x y → x ≠ z → Trail adjacent y z n → Trail adjacent x y (n + 1)

/-- No such walk has more than `d` edges. -/
def TrailsAtMost (adjacent : α → α → Prop) (d : Nat) : Prop := ∀ x y n, Trail adjacent x y n → n < d

theorem Trail.first (h : Trail adjacent x y n) : adjacent x y := by cases h <;> assumption

theorem Path.exists_tail (h : Path adjacent u z nodes) : ∃ rest, nodes = u :: rest := by
  cases h <;> exact ⟨_, rfl⟩

theorem Path.last_mem (h : Path adjacent u z nodes) : z ∈ nodes := by induction h <;> simp [*]

theorem Path.trail (h : Path adjacent x z (x :: y :: nodes)) : Trail adjacent x y nodes.length := by
  induction nodes generalizing x y with
  | nil =>
    obtain _ | ⟨edge, _, rest⟩ := h
    obtain ⟨_, ⟨⟩⟩ := rest.exists_tail
    exact .edge edge
  | cons w nodes ih =>
    obtain _ | ⟨edge, fresh, rest⟩ := h
    obtain ⟨_, ⟨⟩⟩ := rest.exists_tail
    exact .cons edge (by simp at fresh; exact fresh.2.1) (ih rest)

theorem trailsAtMost_of_acyclic (loopless : ∀ x y, adjacent x y → x ≠ y)
    (acyclic : Acyclic adjacent)
    (paths : PathsAtMost adjacent d) : TrailsAtMost adjacent d := fun x y n trail => by
  obtain ⟨z, nodes, path, length⟩ :
      ∃ z nodes, Path adjacent x z (x :: y :: nodes) ∧ nodes.length = n := by
    induction trail with
    | edge edge => exact ⟨_, [], .cons edge (by simpa using loopless _ _ edge) (.single _), rfl⟩
    | cons edge onward _ ih =>
      obtain ⟨_, _, path, length⟩ := ih
      exact ⟨_, _, path.extend acyclic edge (loopless _ _ edge) onward, by simp [length]⟩
  have := paths _ _ _ path
  simp at this
  omega

/-- Give a path one more neighbour at each end. Then each of its nodes has two neighbours. -/
private theorem Path.two_neighbours (symm : ∀ x y, adjacent x y → adjacent y x) {S : α → Prop}
    (h : Path adjacent u z nodes) {before after : α} (inside : ∀ x ∈ before :: after :: nodes, S x)
    (first : adjacent u before) (last : adjacent z after)
    (onward : before ≠ (nodes.tail.headD after))
    (beyond : after ∉ nodes.tail ∧ (after = u → nodes.length ≠ 2)) :
    ∀ x ∈ nodes, ∃ p q, S p ∧ S q ∧ p ≠ q ∧ adjacent x p ∧ adjacent x q := by
  induction h generalizing before with
  | single u =>
    exact List.forall_mem_singleton.mpr
      ⟨before, after, inside _ (by simp), inside _ (by simp), onward, first, last⟩
  | @cons u w z nodes edge fresh rest ih =>
    obtain ⟨tail, rfl⟩ := rest.exists_tail
    refine List.forall_mem_cons.mpr
      ⟨⟨before, w, inside _ (by simp), inside _ (by simp), onward, first, edge⟩, ?_⟩
    refine ih (before := u) (by clear ih; grind) (symm _ _ edge) last ?_ (by clear ih; grind)
    clear ih
    cases tail <;> grind

namespace TrailsAtMost

variable (h : TrailsAtMost adjacent d)
include h

theorem pathsAtMost : PathsAtMost adjacent d := fun u z nodes path => by
  obtain ⟨_ | ⟨y, rest⟩, rfl⟩ := path.exists_tail
  · simp
  · simpa [Nat.lt_iff_add_one_le] using h _ _ _ path.trail

/-- Around a cycle, a walk could go on for ever. -/
theorem acyclic (symm : ∀ x y, adjacent x y → adjacent y x) : Acyclic adjacent := by
  intro u z nodes path long closes
  have two := path.two_neighbours symm (S := (· ∈ nodes)) (before := z) (after := u)
    (by have := path.last_mem; have := path.exists_tail; grind) (symm _ _ closes) closes
    (by
      obtain _ | ⟨_, _, _ | ⟨_, fresh, rest⟩⟩ := path
      · simp at long
      · simp at long
      · exact fun same => fresh (by simpa [same] using rest.last_mem))
    (by have := path.nodup; obtain ⟨_, rfl⟩ := path.exists_tail; grind)
  have endless (n : Nat) : ∃ x y, x ∈ nodes ∧ Trail adjacent x y n := by
    induction n with
    | zero => exact ⟨z, u, path.last_mem, .edge closes⟩
    | succ n ih =>
      obtain ⟨x, y, mem, trail⟩ := ih
      obtain ⟨p, q, hp, hq, ne, toP, toQ⟩ := two x mem
      by_cases back : p = y
      · exact ⟨q, x, hq, .cons (symm _ _ toQ) (back ▸ ne.symm) trail⟩
      · exact ⟨p, x, hp, .cons (symm _ _ toP) back trail⟩
  obtain ⟨_, _, _, trail⟩ := endless d
  exact Nat.lt_irrefl _ (h _ _ _ trail)

/-- The bound holds for any graph that embeds into this one. -/
theorem comap {other : β → β → Prop} (f : β → α) (injective : ∀ x y, f x = f y → x = y)
    (edges : ∀ x y, other x y → adjacent (f x) (f y)) :
    TrailsAtMost other d := fun x y n trail => by
  refine h (f x) (f y) n ?_
  induction trail with
  | edge edge => exact .edge (edges _ _ edge)
  | cons edge onward _ ih => exact .cons (edges _ _ edge) (mt (injective _ _) onward) ih

end TrailsAtMost

/-- Where every edge joins a node to its parent, a walk climbs and then only descends. -/
theorem trailsAtMost_of_parent (parent : α → α) (depth : α → Nat)
    (edges : ∀ x y, adjacent x y → x = parent y ∧ depth x < depth y ∧ depth y ≤ d ∨
      y = parent x ∧ depth y < depth x ∧ depth x ≤ d) : TrailsAtMost adjacent (2 * d) := by
  intro x y n trail
  have bounds : (depth x < depth y → n + depth y ≤ d) ∧ n < depth x + d := by
    induction trail with
    | edge edge => have := edges _ _ edge; omega
    | cons edge onward rest ih =>
      have first := edges _ _ edge
      have second := edges _ _ rest.first
      clear edges
      grind
  have := edges _ _ trail.first
  omega

/-- A graph arises from `coarse` by replacing each node with a tree of diameter at most `D`. -/
structure Expands (adjacent : α → α → Prop) (coarse : β → β → Prop) (π : α → β) (D : Nat) :
    Prop where
  symm : ∀ x y, adjacent x y → adjacent y x
  loopless : ∀ x y, adjacent x y → x ≠ y
  inside : TrailsAtMost (fun x y => adjacent x y ∧ π x = π y) D
  across : ∀ x y, adjacent x y → π x ≠ π y → coarse (π x) (π y)
  once : ∀ x y x' y', adjacent x y → adjacent x' y' → π x ≠ π y → π x = π x' → π y = π y' →
    x = x' ∧ y = y'

section Expands
variable {coarse : β → β → Prop} {π : α → β} {D : Nat}

/-- A walk that starts from `x` to `y` goes `k` steps inside its tree to `w`, and leaves for `u`. -/
private def Leaves (adjacent : α → α → Prop) (π : α → β) (x y w u : α) (k : Nat) : Prop :=
  adjacent w u ∧ π w = π x ∧ π w ≠ π u ∧ (k = 0 ∧ w = x ∧ u = y ∨
    ∃ nodes, Path (fun x y => adjacent x y ∧ π x = π y) x w (x :: y :: nodes) ∧
      k = nodes.length + 1)

private theorem Leaves.le (h : Expands adjacent coarse π D) {k : Nat}
    (leaves : Leaves adjacent π x y w u k) : k ≤ D := by
  obtain ⟨_, _, _, ⟨rfl, _⟩ | ⟨_, path, rfl⟩⟩ := leaves
  · exact Nat.zero_le _
  · exact h.inside _ _ _ path.trail

private theorem Leaves.extend (h : Expands adjacent coarse π D) {k : Nat}
    (leaves : Leaves adjacent π y z w u k) (edge : adjacent x y) (same : π x = π y)
    (onward : x ≠ z) :
    Leaves adjacent π x y w u (k + 1) := by
  obtain ⟨exit, tree, out, route⟩ := leaves
  refine ⟨exit, tree.trans same.symm, out, .inr ?_⟩
  obtain ⟨rfl, rfl, _⟩ | ⟨_, path, rfl⟩ := route
  · exact ⟨[], .cons ⟨edge, same⟩ (by simpa using h.loopless _ _ edge) (.single _), rfl⟩
  · exact ⟨_, path.extend (h.inside.acyclic fun _ _ e => ⟨h.symm _ _ e.1, e.2.symm⟩) ⟨edge, same⟩
      (h.loopless _ _ edge) onward, rfl⟩

/-- A walk does not leave a tree for the one that it came from. -/
private theorem Leaves.onward (h : Expands adjacent coarse π D) {k : Nat}
    (leaves : Leaves adjacent π y z w u k) (edge : adjacent x y) (onward : x ≠ z) : π x ≠ π u := by
  intro back
  obtain ⟨exit, tree, out, route⟩ := leaves
  obtain ⟨rfl, rfl⟩ := h.once w u y x exit (h.symm _ _ edge) out tree back.symm
  obtain ⟨_, _, same⟩ | ⟨_, path, _⟩ := route
  · exact onward same
  · cases path with | cons _ fresh rest => exact fresh rest.last_mem

theorem Expands.trailsAtMost (h : Expands adjacent coarse π D) (bound : TrailsAtMost coarse d) :
    TrailsAtMost adjacent (d * (D + 1) + D) := fun x y n trail => by
  have shape : Trail (fun x y => adjacent x y ∧ π x = π y) x y n ∨ ∃ w u k m,
      Leaves adjacent π x y w u k ∧ Trail coarse (π x) (π u) m ∧ n < k + (m + 1) * (D + 1) := by
    have crossing {x y : α} (edge : adjacent x y) (out : π x ≠ π y) : Leaves adjacent π x y x y 0 :=
      ⟨edge, rfl, out, .inl ⟨rfl, rfl, rfl⟩⟩
    induction trail with
    | @edge x y edge =>
      by_cases same : π x = π y
      · exact .inl (.edge ⟨edge, same⟩)
      · exact .inr ⟨_, _, _, 0, crossing edge same, .edge (h.across _ _ edge same), by omega⟩
    | @cons x y z n edge onward _ ih =>
      by_cases same : π x = π y <;> obtain inner | ⟨w, u, k, m, leaves, outer, length⟩ := ih
      · exact .inl (.cons ⟨edge, same⟩ onward inner)
      · exact .inr ⟨w, u, _, m, leaves.extend h edge same onward, same ▸ outer, by omega⟩
      · have := h.inside _ _ _ inner
        exact .inr ⟨_, _, _, 0, crossing edge same, .edge (h.across _ _ edge same), by omega⟩
      · have := leaves.le h
        exact .inr ⟨_, _, _, m + 1, crossing edge same,
          .cons (h.across _ _ edge same) (leaves.onward h edge onward) outer,
          by rw [Nat.succ_mul (m + 1)]; omega⟩
  obtain inner | ⟨_, _, _, m, leaves, outer, length⟩ := shape
  · have := h.inside _ _ _ inner
    omega
  · have := leaves.le h
    have := Nat.mul_le_mul_right (D + 1) (show m + 1 ≤ d from bound _ _ _ outer)
    omega

end Expands
end BPVerify
