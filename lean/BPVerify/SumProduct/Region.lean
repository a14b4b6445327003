import BPVerify.SumProduct.Convergence

/-!
# On a forest, a fixed point of sum-product gives the marginals

Grow a connected region from one variable, a factor at a time. The region's weight is the product
of its own factors and of the messages that enter it. At first this gives the belief. A new factor
meets the region in one variable, since there is no cycle, so trading its message for its table
changes only a constant. In the end no message enters, and the weight gives the marginal.
-/

namespace BPVerify.FactorGraph

variable {K : Type} [OrderedField K] {V F : Nat}

/-- The variables `inside` and the factors not `outside` form a connected part that holds `root`,
and those factors have no other variables. -/
structure IsRegion (G : FactorGraph K V F) (root : Fin V) (outside : List (Fin F))
    (inside : List (Fin V)) : Prop where
  root_mem : root ∈ inside
  closed : ∀ a, a ∉ outside → ∀ u ∈ G.scope a, u ∈ inside
  connected : ∀ u ∈ inside,
    Walk (Adjacent G.scope) (fun p => ∀ a ∈ outside, p ≠ .factor a) (.var u) (.var root)

section
variable (G : FactorGraph K V F) (μ : Messages K V F) (root : Fin V) (outside : List (Fin F))
  (inside : List (Fin V))

/-- The product of the region's own factors. -/
private def interior (x : Assignment V) : K := ∏ a, if a ∈ outside then 1 else G.entry a x

/-- The product of the messages that enter the region. -/
private def boundary (x : Assignment V) : K :=
  ∏ a, ∏ u, if a ∈ outside ∧ u ∈ inside ∧ u ∈ G.scope a then μ a u (x u) else 1

/-- The region's weight with its root in state `s`. -/
private def regionWeight (s : Nat) : K :=
  ∑ x ∈ G.joint,
    (if x root = s then 1 else 0) * interior G outside x * boundary G μ outside inside x

/-- What factor `a` would send to `v` if no message were normalised, row by row. -/
private def rawRow (a : Fin F) (v : Fin V) : Assignment V → K :=
  G.rowWeight (fun a u s => ∏ b ∈ ((G.factorsOf u).erase a), μ b u s) a v

end

variable {G : FactorGraph K V F} {μ : Messages K V F} {root u : Fin V} {outside : List (Fin F)}
  {inside : List (Fin V)} {b : Fin F}

namespace IsRegion

omit [OrderedField K] in
/-- A factor outside meets the region in at most one variable. -/
theorem entrance_unique (region : IsRegion G root outside inside) (forest : G.IsForest)
    (out : b ∈ outside) (hu : u ∈ inside ∧ u ∈ G.scope b) (w : Fin V)
    (hw : w ∈ inside ∧ w ∈ G.scope b) : w = u := by
  refine Classical.byContradiction fun ne => ?_
  obtain ⟨nodes, path, allowed⟩ :=
    ((region.connected w hw.1).join Adjacent.symm (region.connected u hu.1)).exists_path
  have := path.two_le_length (by simpa using ne)
  exact forest (.factor b) _ _ (.cons (by exact hw.2) (allowed _ · b out rfl) path)
    (by simp; omega) hu.2

omit [OrderedField K] in
theorem grow (region : IsRegion G root outside inside) (hu : u ∈ inside ∧ u ∈ G.scope b) :
    IsRegion G root (outside.filter (· ≠ b)) (G.scope b ++ inside) where
  root_mem := List.mem_append_right _ region.root_mem
  closed := by have := region.closed; grind
  connected w mem := by
    have old (w) (mem : w ∈ inside) := (region.connected w mem).mono
      (more := fun p => ∀ a ∈ outside.filter (· ≠ b), p ≠ .factor a) (by grind)
    rcases List.mem_append.mp mem with new | mem
    · exact .step (w := Node.factor b) (by simp) new
        (.step (w := Node.var u) (by grind) hu.2 (old u hu.1))
    · exact old w mem

private theorem interior_dependsOn (region : IsRegion G root outside inside) :
    DependsOn (interior G outside) (· ∈ inside) := fun x y agree =>
  prod_congr fun a _ => by
    split
    · rfl
    · exact entry_dependsOn a x y fun u mem => agree u (region.closed a ‹_› u mem)

end IsRegion

private theorem boundary_dependsOn : DependsOn (boundary G μ outside inside) (· ∈ inside) :=
  fun _ _ _ => prod_congr fun _ _ => prod_congr (by grind)

/-- At a fixed point, a message is a constant times a sum over its factor's other variables. -/
private theorem message_eq_sum (mem : u ∈ G.scope b) (fixed : G.round μ b u = μ b u) :
    ∃ c, ∀ x ∈ G.joint,
      μ b u (x u) = c * sum (assignments G.states ((G.scope b).erase u) x) (rawRow G μ b u) := by
  obtain ⟨c, scaled⟩ : ∃ c, ∀ x, G.rowWeight (G.toFactor μ) b u x = c * rawRow G μ b u x :=
    ⟨∏ w ∈ ((G.scope b).erase u),
        (∑ s ∈ (List.range (G.states w)), ∏ a ∈ ((G.factorsOf w).erase b), μ a w s)⁻¹, fun x => by
      simp only [rawRow, rowWeight, toFactor, normalise_eq_mul, prod_mul]
      rw [← mul_assoc, mul_comm (G.entry b x), mul_assoc]⟩
  obtain ⟨k, sent⟩ : ∃ k, ∀ s, G.round μ b u s =
      k * ∑ x ∈ (G.rows b), if x u = s then G.rowWeight (G.toFactor μ) b u x else 0 :=
    ⟨_, normalise_eq_mul⟩
  refine ⟨k * c, fun x valid => ?_⟩
  rw [← fixed, sent, rows, sum_assignments_pinned (G.scope_nodup b) mem (mem_joint.mp valid u),
    funext scaled, ← mul_sum, mul_assoc]
  congr 2
  refine DependsOn.sum_out (P := (· = u)) (fun x y agree => rowWeight_dependsOn x y ?_) _ _
    (by simp [Assignment.set])
  exact fun w hw => agree w (by by_cases h : w = u <;> simp [hw, h])

private theorem boundary_split (out : b ∈ outside) (hu : u ∈ inside ∧ u ∈ G.scope b)
    (unique : ∀ w, w ∈ inside ∧ w ∈ G.scope b → w = u) (x : Assignment V) :
    boundary G μ outside inside x =
      boundary G μ (outside.filter (· ≠ b)) inside x * μ b u (x u) := by
  rw [← prod_ite_eq b fun _ => μ b u (x u), boundary, boundary, ← prod_mul]
  refine prod_congr fun a _ => ?_
  rw [← prod_ite_eq u fun _ => if a = b then μ b u (x u) else 1, ← prod_mul]
  exact prod_congr fun w _ => by have := unique w; clear unique; grind

private theorem weight_grow (region : IsRegion G root outside inside) (out : b ∈ outside)
    (hu : u ∈ inside) (unique : ∀ w, w ∈ inside ∧ w ∈ G.scope b → w = u) (x : Assignment V) :
    interior G (outside.filter (· ≠ b)) x *
        boundary G μ (outside.filter (· ≠ b)) (G.scope b ++ inside) x =
      interior G outside x * boundary G μ (outside.filter (· ≠ b)) inside x * rawRow G μ b u x := by
  have tables : interior G (outside.filter (· ≠ b)) x = interior G outside x * G.entry b x := by
    rw [← prod_ite_eq b (G.entry · x), interior, interior, ← prod_mul]
    exact prod_congr fun a _ => by clear unique; grind
  have entering : boundary G μ (outside.filter (· ≠ b)) (G.scope b ++ inside) x =
      boundary G μ (outside.filter (· ≠ b)) inside x *
        ∏ w ∈ ((G.scope b).erase u), ∏ a ∈ ((G.factorsOf w).erase b), μ a w (x w) := by
    simp only [prod_of_nodup (nodup_factorsOf.erase b)]
    rw [prod_comm, boundary, boundary, ← prod_mul]
    refine prod_congr fun a _ => ?_
    rw [prod_of_nodup ((G.scope_nodup b).erase u), ← prod_mul]
    refine prod_congr fun w _ => ?_
    have := unique w
    have := fun h => region.closed a h w
    simp only [mem_otherFactors, mem_otherVariables, List.mem_filter, List.mem_append,
      decide_eq_true_eq]
    clear unique tables
    by_cases w ∈ inside <;> by_cases w ∈ G.scope a <;> by_cases w ∈ G.scope b <;> grind
  rw [tables, entering, rawRow, rowWeight]
  clear tables entering unique
  grind

/-- Taking a neighbouring factor into the region only scales its weight. -/
private theorem regionWeight_grow (region : IsRegion G root outside inside) (forest : G.IsForest)
    (out : b ∈ outside) (hu : u ∈ inside ∧ u ∈ G.scope b) (fixed : G.round μ b u = μ b u) :
    ∃ c, ∀ s, regionWeight G μ root outside inside s =
      c * regionWeight G μ root (outside.filter (· ≠ b)) (G.scope b ++ inside) s := by
  have unique := region.entrance_unique forest out hu
  obtain ⟨c, sent⟩ := message_eq_sum hu.2 fixed
  refine ⟨c * ∏ w ∈ ((G.scope b).erase u), (G.states w : K), fun s => ?_⟩
  let old (x : Assignment V) := (if x root = s then 1 else 0) * interior G outside x *
    boundary G μ (outside.filter (· ≠ b)) inside x
  have ignores : DependsOn old (· ∉ (G.scope b).erase u) := fun x y agree => by
    have agree (w) (mem : w ∈ inside) : x w = y w := agree w fun new =>
      (mem_otherVariables.mp new).1 (unique w ⟨mem, (mem_otherVariables.mp new).2⟩)
    simp only [old, agree root region.root_mem, region.interior_dependsOn x y agree,
      boundary_dependsOn x y agree]
  calc regionWeight G μ root outside inside s
      = c * ∑ x ∈ G.joint,
          old x * sum (assignments G.states ((G.scope b).erase u) x) (rawRow G μ b u) := by
        rw [mul_sum]
        refine sum_congr fun x valid => ?_
        rw [boundary_split out hu unique, sent x valid, ← mul_assoc, ← mul_assoc c,
          mul_comm c (old x), mul_assoc (old x)]
    _ = _ := by
        rw [joint, sum_mul_sum_assignments ignores, mul_assoc]
        congr 2
        refine sum_congr fun x _ => ?_
        rw [mul_assoc _ (interior G (outside.filter _) x), weight_grow region out hu.1 unique]
        simp only [old, mul_assoc]

/-- Once no message enters, the factors outside only scale the region's weight. -/
private theorem regionWeight_of_isolated (region : IsRegion G root outside inside)
    (proper : G.Proper) (isolated : ∀ a ∈ outside, ∀ u ∈ inside, u ∉ G.scope a) :
    ∃ c, ∀ s, regionWeight G μ root outside inside s =
      c * ∑ x ∈ G.joint, if x root = s then G.weight x else 0 := by
  let others := (List.finRange V).filter (· ∉ inside)
  let exterior (x : Assignment V) : K := ∏ a, if a ∈ outside then G.entry a x else 1
  have split (x : Assignment V) : interior G outside x * exterior x = G.weight x :=
    prod_mul.symm.trans (prod_congr fun a _ => by split <;> simp)
  have constant (x : Assignment V) : sum (assignments G.states others x) exterior =
      sum (assignments G.states others fun _ => 0) exterior := by
    refine DependsOn.sum_out (P := fun _ => False) (fun x y agree => ?_) _ _ nofun
    refine prod_congr fun a _ => ite_congr rfl (fun out => ?_) fun _ => rfl
    exact entry_dependsOn a x y fun u mem =>
      agree u (.inl (by simpa [others] using (isolated a out u · mem)))
  generalize sum (assignments G.states others fun _ => 0) exterior = rest at constant
  have factorises (f : Nat → K) : (∑ x ∈ G.joint, f (x root) * interior G outside x) * rest =
      (∏ v ∈ others, (G.states v : K)) * ∑ x ∈ G.joint, f (x root) * G.weight x := by
    have := sum_mul_sum_assignments (states := G.states) (l := others) (x := fun _ => 0)
      (g := fun x => f (x root) * interior G outside x) (fun x y agree => by
        have agree (u) (mem : u ∈ inside) := agree u (by simpa [others] using mem)
        simp only [agree root region.root_mem, region.interior_dependsOn x y agree]) exterior
    simp only [constant, ← sum_mul] at this
    simpa only [mul_assoc, split, joint] using this
  have nonzero : rest ≠ 0 := fun zero => by
    have whole := factorises fun _ => 1
    simp only [zero, mul_zero, one_mul] at whole
    exact Std.ne_of_lt (mul_pos (prod_pos fun v _ => natCast_pos (proper.states_pos v))
      proper.partition_pos) whole
  refine ⟨rest⁻¹ * ∏ v ∈ others, (G.states v : K), fun s => ?_⟩
  have empty (x : Assignment V) : boundary G μ outside inside x = 1 :=
    prod_eq_one fun a _ => prod_eq_one fun u _ => if_neg fun h => isolated a h.1 u h.2.1 h.2.2
  have atState := factorises fun t => if t = s then 1 else 0
  simp only [regionWeight, empty, mul_one]
  simp only [boole_mul] at atState ⊢
  rw [mul_assoc, ← atState, mul_comm, mul_assoc, Lean.Grind.Field.mul_inv_cancel nonzero, mul_one]

private theorem regionWeight_eq_marginal (forest : G.IsForest) (proper : G.Proper)
    (fixed : ∀ a v, v ∈ G.scope a → G.round μ a v = μ a v) {outside : List (Fin F)}
    {inside : List (Fin V)} (region : IsRegion G root outside inside) :
    ∃ c, ∀ s, regionWeight G μ root outside inside s =
      c * ∑ x ∈ G.joint, if x root = s then G.weight x else 0 := by
  by_cases enters : ∃ b ∈ outside, ∃ u, u ∈ inside ∧ u ∈ G.scope b
  · obtain ⟨b, out, u, hu⟩ := enters
    have : (outside.filter (· ≠ b)).length < outside.length :=
      List.length_filter_lt_length_iff_exists.mpr ⟨b, out, by simp⟩
    obtain ⟨c, step⟩ := regionWeight_grow region forest out hu (fixed b u hu.2)
    obtain ⟨k, rest⟩ := regionWeight_eq_marginal forest proper fixed (region.grow hu)
    exact ⟨c * k, fun s => by rw [step, rest, mul_assoc]⟩
  · exact regionWeight_of_isolated region proper fun a out u hu mem => enters ⟨a, out, u, hu, mem⟩
termination_by outside.length

/-- The region that is one variable weighs its states as its belief does. -/
private theorem regionWeight_start {s : Nat} (lt : s < G.states root) :
    G.joint.length * ∏ a ∈ (G.factorsOf root), μ a root s =
      G.states root * regionWeight G μ root (List.finRange F) [root] s := by
  have entering (x : Assignment V) :
      boundary G μ (List.finRange F) [root] x = ∏ a ∈ (G.factorsOf root), μ a root (x root) := by
    rw [factorsOf, prod_filter]
    refine prod_congr fun a _ => ?_
    rw [prod_eq_single (nodup_finRange V) (List.mem_finRange root)] <;> simp +contextual
  have := sum_mul_sum_assignments (states := G.states) (l := [root]) (x := fun _ => 0)
    (g := fun _ => (1 : K)) (fun _ _ _ => rfl)
    fun x => if s = x root then ∏ a ∈ (G.factorsOf root), μ a root (x root) else 0
  simp only [sum_assignments_cons, sum_assignments_nil, Assignment.set, if_true, sum_range_ite lt,
    sum_const, one_mul, prod_cons, prod_nil, mul_one] at this
  rw [joint, this]
  congr 1
  refine sum_congr fun x _ => ?_
  simp [entering, interior, boole_mul, eq_comm (a := s)]

/-- At a fixed point on a forest, a belief that is not zero everywhere is the marginal. -/
theorem beliefFrom_eq_marginal (forest : G.IsForest) (proper : G.Proper)
    (fixed : ∀ a v, v ∈ G.scope a → G.round μ a v = μ a v)
    (live : ∃ s, 0 < G.beliefFrom μ root s) {s : Nat} (lt : s < G.states root) :
    G.beliefFrom μ root s = G.marginal root s := by
  obtain ⟨c, scaled⟩ := regionWeight_eq_marginal (root := root) (outside := List.finRange F)
    (inside := [root]) forest proper fixed
    ⟨by simp, by simp, fun u mem => List.mem_singleton.mp mem ▸ .stay (by simp)⟩
  obtain ⟨x, valid, _⟩ := proper.exists_support
  have count : (0 : K) < G.joint.length :=
    natCast_pos (List.length_pos_of_mem (mem_joint.mpr valid))
  obtain ⟨k, proportional⟩ : ∃ k, ∀ s < G.states root, ∏ a ∈ (G.factorsOf root), μ a root s =
      k * ∑ x ∈ G.joint, if x root = s then G.weight x else 0 :=
    ⟨G.states root * c / G.joint.length, fun s lt => by
      rw [Lean.Grind.Field.div_mul, eq_comm, div_eq_iff count, mul_assoc, ← scaled,
        ← regionWeight_start lt, mul_comm]⟩
  have nonzero : k ≠ 0 := fun zero => total_ne_zero_of_normalise_pos live.choose_spec <|
    sum_eq_zero fun s mem => by rw [proportional s (List.mem_range.mp mem), zero, zero_mul]
  rw [beliefFrom, normalise_congr proportional lt, normalise_const_mul nonzero, normalise,
    sum_by_state fun x mem => mem_joint.mp mem root]
  rfl

end BPVerify.FactorGraph
