import BPVerify.Rewrite.Shape

/-! # Rewriting replaces each node by a shallow tree, so a forest stays one -/

namespace BPVerify.Rewrite

variable {K : Type} {V F ℓ : Nat} {G : FactorGraph K V F} {f g : Piece V F} {x y : Wire V F}

/-- The node of the original graph that a piece or a wire belongs to. -/
def origin : Piece V F ⊕ Wire V F → Node V F
  | .inl (.cell a _) | .inl (.relay a _) | .inr (.inner a _) => .factor a
  | .inl (.link v _) | .inr (.copy v _) => .var v

private def parent (G : FactorGraph K V F) : Piece V F ⊕ Wire V F → Piece V F ⊕ Wire V F
  | .inl (.cell a i) => .inr (.inner a i)
  | .inl (.link v i) => .inr (.copy v (i / 2))
  | .inl (.relay a v) => .inr (.inner a (pin G a v))
  | .inr (.copy v i) => .inl (.link v i)
  | .inr (.inner a i) => .inl (.cell a (above i))

private def depth (G : FactorGraph K V F) : Piece V F ⊕ Wire V F → Nat
  | .inl (.cell _ i) | .inr (.copy _ i) => 2 * i.log2
  | .inl (.link _ i) | .inr (.inner _ i) => max 1 (2 * i.log2 - 1)
  | .inl (.relay a v) => max 2 (2 * (pin G a v).log2)

private theorem log2_half {i : Nat} (two : 2 ≤ i) : i.log2 = (i / 2).log2 + 1 := by
  rw [Nat.log2_def, if_pos two]

private theorem log2_le {i : Nat} (pos : 1 ≤ i) (small : i < 2 * 2 ^ ℓ) : i.log2 ≤ ℓ :=
  Nat.le_of_lt_succ ((Nat.log2_lt (by omega)).mpr (by rw [Nat.pow_succ]; omega))

private theorem pos_of_three_le (large : 3 ≤ 2 ^ ℓ) : 1 ≤ ℓ :=
  Nat.pos_of_ne_zero fun zero => by simp [zero] at large

/-- An edge inside one node's tree joins a parent to its child. -/
private theorem Touches.parent_child (arities : ∀ a, arity G a ≤ 2 ^ ℓ)
    (degrees : ∀ v, degree G v ≤ 2 ^ ℓ) (h : Touches G f x)
    (same : origin (.inl f) = origin (.inr x)) :
    .inl f = parent G (.inr x) ∧ depth G (.inl f) < depth G (.inr x) ∧ depth G (.inr x) ≤ 2 * ℓ ∨
    .inr x = parent G (.inl f) ∧ depth G (.inr x) < depth G (.inl f) ∧
      depth G (.inl f) ≤ 2 * ℓ := by
  cases h with
  | direct | plug => cases same
  | @link v i j two le which =>
    have := log2_half two
    have : i.log2 ≤ ℓ := log2_le (by omega) (by have := degrees v; rw [cells] at le; omega)
    obtain rfl | rfl := which
    · exact .inr ⟨rfl, by simp only [depth]; omega⟩
    · exact .inl ⟨rfl, by simp only [depth]; omega⟩
  | @cell a i j wide one le which =>
    have := arities a
    have : 1 ≤ ℓ := pos_of_three_le (by omega)
    have : j.log2 ≤ ℓ := log2_le (by omega) (by rw [cells] at le; omega)
    obtain rfl | rfl := which
    · by_cases root : j = 1
      · exact root ▸ .inl ⟨rfl, by simp only [depth, show Nat.log2 1 = 0 from rfl]; omega⟩
      · have := log2_half (i := j) (by omega)
        exact .inr ⟨rfl, by simp only [depth]; omega⟩
    · have := log2_half (i := j) (by omega)
      exact .inl ⟨by simp [parent, above]; omega, by simp only [depth]; omega⟩
  | @pin a v j wide mem eq =>
    have := arities a
    have : 1 ≤ ℓ := pos_of_three_le (by omega)
    have range := pin_range mem
    have : (Rewrite.pin G a v).log2 ≤ ℓ := log2_le (by omega) (by rw [cells] at range; omega)
    exact eq ▸ .inr ⟨rfl, by simp only [depth]; omega⟩

private theorem Touches.across (h : Touches G f x) (other : origin (.inl f) ≠ origin (.inr x)) :
    ∃ a v, v ∈ G.scope a ∧ origin (.inl f) = .factor a ∧ x = .copy v (above (Rewrite.plug G a v)) ∧
      f = if arity G a < 3 then .cell a 1 else .relay a v := by
  cases h with
  | link | cell | pin => exact (other rfl).elim
  | direct small mem eq => exact ⟨_, _, mem, rfl, by rw [eq], (if_pos small).symm⟩
  | plug wide mem eq => exact ⟨_, _, mem, rfl, by rw [eq], (if_neg (by omega)).symm⟩

variable [OrderedField K] {connective : Fin F → Connective}

private theorem touches_of_joins {p q} (edge : (named G connective).Joins p q) :
    ∃ f x, Touches G f x ∧ (p = .inl f ∧ q = .inr x ∨ p = .inr x ∧ q = .inl f) := by
  match p, q, edge with
  | .inl _, .inr _, edge => exact ⟨_, _, touches edge.1 edge.2, .inl ⟨rfl, rfl⟩⟩
  | .inr _, .inl _, edge => exact ⟨_, _, touches edge.1 edge.2, .inr ⟨rfl, rfl⟩⟩

theorem expands (arities : ∀ a, arity G a ≤ 2 ^ ℓ) (degrees : ∀ v, degree G v ≤ 2 ^ ℓ) :
    Expands (named G connective).Joins (Adjacent G.scope) origin (2 * (2 * ℓ)) where
  symm p q edge := by cases p <;> cases q <;> exact edge
  loopless p q edge := by
    obtain ⟨_, _, _, ⟨rfl, rfl⟩ | ⟨rfl, rfl⟩⟩ := touches_of_joins edge <;> nofun
  inside := trailsAtMost_of_parent (parent G) (depth G) fun p q ⟨edge, same⟩ => by
    obtain ⟨_, _, h, ⟨rfl, rfl⟩ | ⟨rfl, rfl⟩⟩ := touches_of_joins edge
    · exact h.parent_child arities degrees same
    · exact (h.parent_child arities degrees same.symm).symm
  across p q edge other := by
    obtain ⟨_, _, h, ⟨rfl, rfl⟩ | ⟨rfl, rfl⟩⟩ := touches_of_joins edge
    · obtain ⟨_, _, mem, factor, rfl, _⟩ := h.across other
      exact factor ▸ mem
    · obtain ⟨_, _, mem, factor, rfl, _⟩ := h.across other.symm
      exact factor ▸ mem
  once p q p' q' edge edge' other first second := by
    obtain ⟨f, x, h, ends⟩ := touches_of_joins edge
    obtain ⟨g, y, h', ends'⟩ := touches_of_joins edge'
    clear edge edge' arities degrees
    obtain ⟨a, v, _, factor, wire, piece⟩ := h.across (by grind)
    obtain ⟨b, u, _, factor', wire', piece'⟩ := h'.across (by grind)
    have var : origin (.inr x) = .var v := wire ▸ rfl
    have var' : origin (.inr y) = .var u := wire' ▸ rfl
    grind

end BPVerify.Rewrite
