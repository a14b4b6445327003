import BPVerify.Rewrite.Depth
import BPVerify.Rewrite.Floor
import BPVerify.Rewrite.Marginals
import BPVerify.Theorems.Stack

/-!
# Two heads suffice

Rewriting makes a binary graph narrow, with the same marginals. Its equalities and gates have zeros,
which log-odds cannot hold, so the tokens carry the tables with a floor `δ` under their entries.
-/

namespace BPVerify

open FactorGraph Stack

variable {K : Type} {V F d ℓ L : Nat} {connective : Fin F → Connective}

section
variable [OrderedField K] {G : FactorGraph K V F}

/-- A binary graph can be rewritten if each factor has at most three variables, or is an AND, OR or
parity gate of any arity with its output first. -/
theorem splits_of_gates (binary : ∀ v, G.states v = 2)
    (gates : ∀ a, (G.scope a).length ≤ 3 ∨ G.table a = (connective a).table) :
    G.Splits connective :=
  ⟨binary, fun a wide => ⟨fun first value => if first = value then 1 else 0, fun _ _ _ _ => by
    rw [(gates a).resolve_left (by omega)]
    rfl⟩⟩

/-- In the rewritten graph each message reads at most two others, so two heads can fetch them. This
holds whatever the degrees and arities were. -/
theorem rewritten_narrow : (G.rewritten connective).Narrow := Rewrite.narrow

/-- Rewriting keeps the partition function. -/
theorem rewritten_partition (splits : G.Splits connective) :
    (G.rewritten connective).partition = G.partition := by
  have same := (Rewrite.extends_named splits).sum_eq splits.binary fun _ => 1
  simp only [one_mul] at same
  exact same

/-- Take a binary factor graph, loops and zeros allowed, with variables of any degree, any tables of
up to three variables, and AND, OR and parity factors of any arity. Rewriting it keeps each marginal
exactly. -/
@[proves_part "bp.binarise"]
theorem rewritten_marginal (splits : G.Splits connective) (v : Fin V) (s : Nat) :
    (G.rewritten connective).marginal (G.renamed v) s = G.marginal v s := by
  have same := (Rewrite.extends_named splits).sum_eq splits.binary fun x => if x v = s then 1 else 0
  simp only [boole_mul] at same
  rw [marginal, marginal, rewritten_partition splits, ← same]
  rfl

/-- The rewritten graph defines a distribution, if the original does. -/
theorem rewritten_proper (splits : G.Splits connective) (proper : G.Proper) :
    (G.rewritten connective).Proper :=
  ⟨fun _ => Rewrite.table_cases proper.table_nonneg (Std.le_refl _)
    Lean.Grind.OrderedRing.zero_le_one _, rewritten_partition splits ▸ proper.partition_pos⟩

/-- The cost in tokens: at most eight for each edge of the original graph, and the last one. -/
theorem rewritten_edges_le : (G.rewritten connective).edges.length ≤ 8 * G.edges.length :=
  Rewrite.length_edges_le

private theorem rewritten_trails (forest : G.IsForest) (diameter : G.DiameterAtMost d)
    (arities : ∀ a, (G.scope a).length ≤ 2 ^ ℓ) (degrees : ∀ v, (G.factorsOf v).length ≤ 2 ^ ℓ) :
    TrailsAtMost (Adjacent (G.rewritten connective).scope) (d * (4 * ℓ + 1) + 4 * ℓ) := by
  rw [show 4 * ℓ = 2 * (2 * ℓ) by omega]
  exact NamedGraph.trailsAtMost <| (Rewrite.expands arities degrees).trailsAtMost <|
    trailsAtMost_of_acyclic
      (fun p _ edge same => by subst same; cases p <;> exact edge) forest diameter

/-- Rewriting a forest gives a forest. -/
theorem rewritten_isForest (forest : G.IsForest) : (G.rewritten connective).IsForest := by
  have large := Nat.le_of_lt (Nat.lt_two_pow_self (n := V + F))
  refine (rewritten_trails (ℓ := V + F) forest G.diameterAtMost_nodes (fun a => ?_)
    fun v => ?_).acyclic Adjacent.symm
  · have := (G.scope_nodup a).length_le_of_subset fun v _ => List.mem_finRange v
    rw [List.length_finRange] at this
    omega
  · have := (nodup_factorsOf (G := G) (v := v)).length_le_of_subset fun a _ => List.mem_finRange a
    rw [List.length_finRange] at this
    omega

/-- The cost in depth: if a forest has diameter at most d, and no arity or degree above 2^ℓ, the
rewritten one has diameter at most d(4ℓ + 1) + 4ℓ. -/
theorem rewritten_diameter (forest : G.IsForest) (diameter : G.DiameterAtMost d)
    (arities : ∀ a, (G.scope a).length ≤ 2 ^ ℓ) (degrees : ∀ v, (G.factorsOf v).length ≤ 2 ^ ℓ) :
    (G.rewritten connective).DiameterAtMost (d * (4 * ℓ + 1) + 4 * ℓ) :=
  (rewritten_trails forest diameter arities degrees).pathsAtMost

private theorem rewritten_scaled (scaled : ∀ a row, G.table a row ≤ 1) :
    ∀ a row, (G.rewritten connective).table a row ≤ 1 := fun _ =>
  Rewrite.table_cases (P := (· ≤ 1)) scaled Lean.Grind.OrderedRing.zero_le_one (Std.le_refl _) _

/-- Rewriting and then flooring moves each marginal by at most δ·2ⁿ over the partition function,
where n counts the new graph's variables. -/
theorem rewritten_floor_marginal_error (splits : G.Splits connective) (proper : G.Proper)
    (scaled : ∀ a row, G.table a row ≤ 1) {δ : K} (pos : 0 < δ) (small : δ ≤ 1) (v : Fin V) :
    |((G.rewritten connective).floor δ).marginal (G.renamed v) 1 - G.marginal v 1| ≤
      floorError δ ((2 ^ (Rewrite.wires G).length : Nat) : K) G.partition := by
  have count : (G.rewritten connective).joint.length = 2 ^ (Rewrite.wires G).length :=
    (length_assignments 2).trans (by rw [List.length_finRange])
  rw [← rewritten_marginal splits, ← rewritten_partition splits, ← count]
  exact floor_marginal_error (rewritten_proper splits proper) (rewritten_scaled scaled) pos small ..

end

variable [ExpField K] {G : FactorGraph K V F} {β δ : K}

/-- Two heads suffice. Take a binary forest of diameter at most d, with no arity or degree above
2^ℓ, and with tables scaled to at most 1, zeros allowed, that are arbitrary on up to three variables
and AND, OR or parity on more. Give the explicit weights the rewritten graph, with any floor δ.
Under hardmax, (d(4ℓ + 1) + 4ℓ)/2 blocks give each marginal within a bound that is proportional to
δ. -/
@[proves_part "bp.depth"]
theorem stack_hardmax_rewritten_error (splits : G.Splits connective) (proper : G.Proper)
    (scaled : ∀ a row, G.table a row ≤ 1) (forest : G.IsForest) (diameter : G.DiameterAtMost d)
    (arities : ∀ a, (G.scope a).length ≤ 2 ^ ℓ) (degrees : ∀ v, (G.factorsOf v).length ≤ 2 ^ ℓ)
    (enough : d * (4 * ℓ + 1) + 4 * ℓ ≤ 2 * L) (sharp : 0 < β) (pos : 0 < δ) (small : δ ≤ 1)
    (v : Fin V) :
    let H := (G.rewritten connective).floor δ
    |H.readOut (Block.stack hardmax (List.replicate L (weights β)) H.tokens) (G.renamed v) -
      G.marginal v 1| ≤ floorError δ ((2 ^ (Rewrite.wires G).length : Nat) : K) G.partition := by
  intro H
  rw [stack_hardmax_eq_marginal (rewritten_narrow.floor δ) (floor_table_pos pos) sharp
    (rewritten_isForest (connective := connective) forest)
    (rewritten_diameter (connective := connective) forest diameter arities degrees) enough]
  exact rewritten_floor_marginal_error splits proper scaled pos small v

/-- Two heads reach any accuracy, whatever the degrees and arities. Take a binary forest with tables
scaled to at most 1, zeros allowed, that are arbitrary on up to three variables and AND, OR or
parity on more. For each ε > 0 there is a floor δ at which, under hardmax, enough blocks with the
explicit weights give every marginal within ε. The number of blocks does not depend on ε. -/
@[proves_part "bp.binarise", proves_part "bp.tree_exact"]
theorem stack_hardmax_rewritten_tends (splits : G.Splits connective) (proper : G.Proper)
    (scaled : ∀ a row, G.table a row ≤ 1) (forest : G.IsForest) (sharp : 0 < β) :
    ∃ L, ∀ ε : K, 0 < ε → ∃ δ, 0 < δ ∧ ∀ v,
      let H := (G.rewritten connective).floor δ
      |H.readOut (Block.stack hardmax (List.replicate L (weights β)) H.tokens) (G.renamed v) -
        G.marginal v 1| ≤ ε := by
  obtain ⟨d, diameter⟩ : ∃ d, (G.rewritten connective).DiameterAtMost d :=
    ⟨_, diameterAtMost_nodes _⟩
  refine ⟨d, fun ε positive => ?_⟩
  have count := natCast_pos (K := K) (Nat.two_pow_pos (Rewrite.wires G).length)
  have room := div_pos (mul_pos positive proper.partition_pos) count
  obtain ⟨δ, pos, small, fits⟩ : ∃ δ : K, 0 < δ ∧ δ ≤ 1 ∧
      δ ≤ ε * G.partition / ((2 ^ (Rewrite.wires G).length : Nat) : K) := by
    generalize ε * G.partition / ((2 ^ (Rewrite.wires G).length : Nat) : K) = most at room
    clear count scaled
    exact ⟨if most ≤ 1 then most else 1, by grind, by grind, by grind⟩
  refine ⟨δ, pos, fun v => ?_⟩
  intro H
  rw [stack_hardmax_eq_marginal (rewritten_narrow.floor δ) (floor_table_pos pos) sharp
    (rewritten_isForest (connective := connective) forest) diameter (by omega)]
  exact Std.le_trans (rewritten_floor_marginal_error splits proper scaled pos small v)
    ((div_le_iff proper.partition_pos).mpr ((le_div_iff count).mp fits))

/-- Under softmax, the bound of the error recursion is added, with B = −log δ and any valid
slopes. -/
theorem stack_softmax_rewritten_error (splits : G.Splits connective) (proper : G.Proper)
    (scaled : ∀ a row, G.table a row ≤ 1) (forest : G.IsForest) (diameter : G.DiameterAtMost d)
    (arities : ∀ a, (G.scope a).length ≤ 2 ^ ℓ) (degrees : ∀ v, (G.factorsOf v).length ≤ 2 ^ ℓ)
    (enough : d * (4 * ℓ + 1) + 4 * ℓ ≤ 2 * L) (sharp : 0 ≤ β) (pos : 0 < δ) (small : δ ≤ 1)
    {κ : PerEdge K _ _} (slopes : ((G.rewritten connective).floor δ).Slopes κ) (v : Fin V) :
    let H := (G.rewritten connective).floor δ
    |H.readOut (Block.stack softmax (List.replicate L (weights β)) H.tokens) (G.renamed v) -
      G.marginal v 1| ≤
      H.beliefError (H.errorBound
        (fun _ _ _ => leakError ((H.edges.length + 1 : Nat) : K) (-log δ) β) (fun _ => κ) L)
        (G.renamed v) +
      floorError δ ((2 ^ (Rewrite.wires G).length : Nat) : K) G.partition := by
  intro H
  have ratios : H.RatiosAtMost (-log δ) := fun a row row' =>
    calc H.table a row ≤ 1 := floor_table_le (rewritten_scaled scaled) small a row
      _ = exp (-log δ) * δ := by rw [exp_neg, exp_log pos, div_mul_cancel _ pos]
      _ ≤ exp (-log δ) * H.table a row' :=
        mul_le_mul_of_nonneg_left (le_floor_table a row') (exp_nonneg _)
  have nonneg : 0 ≤ -log δ := by have := log_le_sub_one pos; clear ratios scaled; grind
  have triangle {x y z e e' : K} (first : |x - y| ≤ e) (second : |y - z| ≤ e') :
      |x - z| ≤ e + e' := by
    clear ratios scaled arities degrees
    grind
  exact triangle (stack_softmax_marginal_error (rewritten_narrow.floor δ)
    (floor_table_pos pos) ratios nonneg sharp slopes
    (rewritten_isForest (connective := connective) forest)
    (rewritten_diameter (connective := connective) forest diameter arities degrees) enough _)
    (rewritten_floor_marginal_error splits proper scaled pos small v)

end BPVerify
