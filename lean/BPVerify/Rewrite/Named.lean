import BPVerify.Graph.Trails
import BPVerify.Stack.Tokens
import BPVerify.SumProduct.Convergence

/-! # Binary factor graphs whose variables and factors have names of any type -/

namespace BPVerify

variable {K α φ ι κ : Type} {V F : Nat}

/-- A list without repeats is no longer than one into which `key` maps it one to one. -/
theorem length_le_of_injective {l : List ι} {keys : List κ} (distinct : l.Nodup) (key : ι → κ)
    (inside : ∀ i ∈ l, key i ∈ keys) (injective : ∀ i ∈ l, ∀ j ∈ l, key i = key j → i = j) :
    l.length ≤ keys.length := by
  have : (l.map key).Nodup := List.pairwise_map.mpr <|
    distinct.imp_of_mem fun hi hj ne same => ne (injective _ hi _ hj same)
  simpa using this.length_le_of_subset (List.forall_mem_map.mpr inside)

/-- A sum may be taken over any list that matches its non-zero terms one to one. -/
theorem sum_eq_of_inverse [OrderedField K] {l : List ι} {l' : List κ} (distinct : l.Nodup)
    (distinct' : l'.Nodup) (g : κ → K) (to : ι → κ) (back : κ → ι)
    (left : ∀ i ∈ l, to i ∈ l' ∧ back (to i) = i)
    (right : ∀ k ∈ l', g k ≠ 0 → back k ∈ l ∧ to (back k) = k) :
    sum l' g = ∑ i ∈ l, g (to i) := by
  classical
  calc sum l' g = ∑ k ∈ l', ∑ i ∈ l, if k = to i then g k else 0 := sum_congr fun k mem => by
        by_cases zero : g k = 0
        · simp [zero]
        · obtain ⟨inside, returns⟩ := right k mem zero
          rw [sum_eq_single distinct inside fun i hi ne =>
            if_neg fun same => ne (by rw [same, (left i hi).2]), if_pos returns.symm]
    _ = _ := (sum_comm _ _).trans <| sum_congr fun i mem => by
        rw [sum_eq_single distinct' (left i mem).1 fun _ _ ne => if_neg ne, if_pos rfl]

/-- A graph of binary variables, given by lists of names. -/
structure NamedGraph (K α φ : Type) where
  variables : List α
  factors : List φ
  scope : φ → List α
  table : φ → List Nat → K
  variables_nodup : variables.Nodup
  factors_nodup : factors.Nodup
  scope_nodup : ∀ f ∈ factors, (scope f).Nodup
  scope_subset : ∀ f ∈ factors, ∀ x ∈ scope f, x ∈ variables

namespace NamedGraph

variable [DecidableEq α] (N : NamedGraph K α φ)

/-- The number of a variable. -/
def number (x : α) (mem : x ∈ N.variables) : Fin N.variables.length :=
  ⟨N.variables.idxOf x, List.idxOf_lt_length_of_mem mem⟩

@[simp] theorem get_number {x : α} (mem : x ∈ N.variables) : N.variables.get (N.number x mem) = x :=
  List.getElem_idxOf _

/-- The numbers of a factor's variables. -/
def numbers (a : Fin N.factors.length) : List (Fin N.variables.length) :=
  (N.scope (N.factors.get a)).pmap N.number (N.scope_subset _ (List.get_mem ..))

theorem map_numbers (a : Fin N.factors.length) :
    (N.numbers a).map N.variables.get = N.scope (N.factors.get a) := by
  simp only [numbers, List.map_pmap, get_number, List.pmap_eq_map, List.map_id']

/-- The graph, with variables and factors numbered as they are listed. -/
def graph : FactorGraph K N.variables.length N.factors.length where
  states _ := 2
  scope := N.numbers
  scope_nodup a := by
    have := N.map_numbers a ▸ N.scope_nodup _ (List.get_mem _ a)
    exact (List.pairwise_map.mp this).imp fun ne same => ne (congrArg _ same)
  table a := N.table (N.factors.get a)

/-- The product of all tables, where `y` gives each name a state. -/
def weight [OrderedField K] (y : α → Nat) : K := ∏ f ∈ N.factors, N.table f ((N.scope f).map y)

/-- An edge joins each factor to each variable in its scope. -/
def Joins : φ ⊕ α → φ ⊕ α → Prop
  | .inl f, .inr x | .inr x, .inl f => f ∈ N.factors ∧ x ∈ N.scope f
  | _, _ => False

variable {N}

private theorem get_injective {l : List ι} (distinct : l.Nodup) {i j : Fin l.length}
    (same : l.get i = l.get j) : i = j := Fin.ext ((List.getElem_inj distinct).mp same)

private theorem map_get (l : List ι) : (List.finRange l.length).map l.get = l :=
  List.ext_getElem (by simp) (by simp)

theorem get_mem_scope {a v} (mem : v ∈ N.graph.scope a) :
    N.variables.get v ∈ N.scope (N.factors.get a) := N.map_numbers a ▸ List.mem_map_of_mem mem

theorem length_scope (a) : (N.graph.scope a).length = (N.scope (N.factors.get a)).length :=
  List.length_pmap

theorem length_edges : N.graph.edges.length = (N.factors.flatMap N.scope).length := by
  conv => rhs; rw [← map_get N.factors]
  simp only [FactorGraph.edges, List.length_flatMap, List.length_map, length_scope, List.map_map]
  rfl

/-- A variable has no more factors than there are keys to tell them apart. -/
theorem degree_le (v) (key : φ → κ) (keys : List κ)
    (inside : ∀ f ∈ N.factors, N.variables.get v ∈ N.scope f → key f ∈ keys)
    (injective : ∀ f ∈ N.factors, ∀ g ∈ N.factors, N.variables.get v ∈ N.scope f →
      N.variables.get v ∈ N.scope g → key f = key g → f = g) :
    (N.graph.factorsOf v).length ≤ keys.length := by
  have touches {a} (mem : a ∈ N.graph.factorsOf v) :=
    get_mem_scope (FactorGraph.mem_factorsOf.mp mem)
  exact length_le_of_injective FactorGraph.nodup_factorsOf (key <| N.factors.get ·)
    (fun _ mem => inside _ (List.get_mem ..) (touches mem)) fun _ ha _ hb same =>
      get_injective N.factors_nodup
        (injective _ (List.get_mem ..) _ (List.get_mem ..) (touches ha) (touches hb) same)

theorem trailsAtMost {d : Nat} (bound : TrailsAtMost N.Joins d) :
    TrailsAtMost (Adjacent N.graph.scope) d := by
  refine bound.comap
    (fun | .var v => .inr (N.variables.get v) | .factor a => .inl (N.factors.get a))
    (fun p q same => ?_) fun p q edge => ?_
  · cases p <;> cases q <;> simp only [Sum.inr.injEq, Sum.inl.injEq, reduceCtorEq] at same
    · rw [get_injective N.variables_nodup same]
    · rw [get_injective N.factors_nodup same]
  · match p, q, edge with
    | .var _, .factor _, edge | .factor _, .var _, edge =>
      exact ⟨List.get_mem .., get_mem_scope edge⟩

variable [OrderedField K]

theorem weight_graph (y : α → Nat) :
    N.graph.weight (fun v => y (N.variables.get v)) = N.weight y := by
  conv => rhs; rw [weight, ← map_get N.factors, prod_map]
  refine prod_congr fun a _ => congrArg (N.table _) ?_
  rw [← map_numbers, List.map_map]
  rfl

/-- `N` is `G` with more variables, each of which is a function of those of `G`. -/
structure Extends (N : NamedGraph K α φ) (G : FactorGraph K V F) (root : Fin V → α)
    (extend : Assignment V → α → Nat) : Prop where
  root_mem : ∀ v, root v ∈ N.variables
  extend_root : ∀ x v, extend x (root v) = x v
  extend_lt : ∀ x, (∀ v, x v < 2) → ∀ w, extend x w < 2
  weight_extend : ∀ x, (∀ v, x v < 2) → N.weight (extend x) = G.weight x
  forced : ∀ y, N.weight y ≠ 0 → ∀ w ∈ N.variables, y w = extend (fun v => y (root v)) w

/-- Then any weighted sum over the old variables is unchanged. -/
theorem Extends.sum_eq {G : FactorGraph K V F} {root extend} (h : N.Extends G root extend)
    (binary : ∀ v, G.states v = 2) (f : Assignment V → K) :
    ∑ y ∈ N.graph.joint, f (fun v => y (N.number _ (h.root_mem v))) * N.graph.weight y =
      ∑ x ∈ G.joint, f x * G.weight x := by
  have old {x} : x ∈ G.joint ↔ ∀ v, x v < 2 := by simp [FactorGraph.mem_joint, binary]
  have new {y} : y ∈ N.graph.joint ↔ ∀ v, y v < 2 := FactorGraph.mem_joint
  rw [sum_eq_of_inverse (l := G.joint) (l' := N.graph.joint) (nodup_assignments (nodup_finRange _))
    (nodup_assignments (nodup_finRange _)) _ (fun x w => extend x (N.variables.get w))
    (fun y v => y (N.number _ (h.root_mem v)))]
  · refine sum_congr fun x mem => ?_
    simp only [get_number, h.extend_root, weight_graph, h.weight_extend x (old.mp mem)]
  · exact fun x mem => ⟨new.mpr fun _ => h.extend_lt x (old.mp mem) _,
      by simp only [get_number, h.extend_root]⟩
  · intro y mem nonzero
    obtain ⟨named, rfl⟩ : ∃ named : α → Nat, y = fun v => named (N.variables.get v) :=
      ⟨fun x => if mem : x ∈ N.variables then y (N.number x mem) else 0, funext fun v => by
        simp only [List.get_mem, dif_pos]
        exact congrArg y (get_injective N.variables_nodup (N.get_number _).symm)⟩
    refine ⟨old.mpr fun _ => new.mp mem _, funext fun w => ?_⟩
    simp only [get_number]
    refine (h.forced named (fun zero => nonzero ?_) _ (List.get_mem ..)).symm
    rw [weight_graph, zero, mul_zero]

end NamedGraph
end BPVerify
