import BPVerify.Belief.Pooling
import BPVerify.Export.Tag
import BPVerify.SumProduct.Region
import BPVerify.SumProduct.TransformerLemmas
import BPVerify.SumProduct.Witnesses

/-! # Sum-product is exact on trees and not on loops, and can be written with softmax -/

namespace BPVerify

open FactorGraph

variable {K : Type} {V F d t : Nat}

/-- The sums that define marginals run over every joint assignment, each exactly once. -/
theorem joint_lists_each_once (G : FactorGraph K V F) :
    G.joint.Nodup ∧ ∀ x, x ∈ G.joint ↔ ∀ v, x v < G.states v :=
  ⟨nodup_assignments (nodup_finRange V), fun _ => mem_joint⟩

section
variable [OrderedField K] {G : FactorGraph K V F}

/-- On any graph with a positive partition function, loops and zeros included, every message and
belief sums to one. So sum-product never divides by zero. -/
theorem sumProduct_normalised (proper : G.Proper) (t : Nat) (v : Fin V) :
    sum (List.range (G.states v)) (G.belief t v) = 1 ∧ ∀ a, v ∈ G.scope a →
      sum (List.range (G.states v)) (G.toFactor (G.messages t) a v) = 1 ∧
      sum (List.range (G.states v)) (G.messages (t + 1) a v) = 1 := by
  obtain ⟨x, valid, support⟩ := proper.exists_support
  have pos := proper.messages_pos valid support
  exact ⟨sum_normalise (proper.exists_belief_pos t v).choose_spec, fun a mem =>
    ⟨sum_normalise (proper.pooled_pos valid (pos t v) List.erase_subset),
      sum_normalise (pos (t + 1) v a mem)⟩⟩

/-- Take a factor graph with no cycle, diameter at most d, non-negative tables and a positive
partition function. After t ≥ d/2 parallel rounds of sum-product, every belief equals the marginal,
which is the sum over all joint assignments. Arities and numbers of states are arbitrary. -/
@[qualifies "bp.tree_exact"]
theorem belief_eq_marginal (forest : G.IsForest) (proper : G.Proper)
    (diameter : G.DiameterAtMost d) (enough : d ≤ 2 * t) (v : Fin V) {s : Nat}
    (state : s < G.states v) : G.belief t v s = G.marginal v s :=
  beliefFrom_eq_marginal forest proper (messages_settled forest diameter enough)
    (proper.exists_belief_pos t v) state

/-- On any forest, half as many rounds as there are nodes are enough. -/
theorem belief_eq_marginal_of_nodes (forest : G.IsForest) (proper : G.Proper)
    (enough : V + F ≤ 2 * t) (v : Fin V) {s : Nat} (state : s < G.states v) :
    G.belief t v s = G.marginal v s :=
  belief_eq_marginal forest proper G.diameterAtMost_nodes enough v state

end

/-- On a loop of two variables and two factors with positive entries, sum-product gives the belief
1/3 in every round, while the marginal is 9/23. -/
@[qualifies "bp.exact_any_graph"]
theorem not_belief_eq_marginal_on_loops : ∃ G : FactorGraph Rat 2 2,
    G.Proper ∧ (∀ t, G.belief (t + 1) 0 0 = 1 / 3) ∧ G.marginal 0 0 = 9 / 23 :=
  ⟨flatLoop, ⟨fun _ _ => natCast_nonneg _, by decide +kernel⟩, flatLoop_belief, by decide +kernel⟩

/-- On a loop, sum-product need not converge. On this one a belief is 2/7 in round 4t + 1 and 1/3
in round 4t + 2, for every t, while the marginal is 1. -/
@[qualifies "bp.exact_any_graph"]
theorem not_belief_converges_on_loops : ∃ G : FactorGraph Rat 2 2, G.Proper ∧
    (∀ t, G.belief (4 * t + 1) 0 0 = 2 / 7 ∧ G.belief (4 * t + 2) 0 0 = 1 / 3) ∧
    G.marginal 0 0 = 1 := by
  refine ⟨swappingLoop, ⟨fun _ _ => natCast_nonneg _, by decide +kernel⟩, fun t => ?_,
    by decide +kernel⟩
  rw [swappingLoop_belief, swappingLoop_belief,
    show Fin.ofNat 4 (4 * t + 1) = 1 from Fin.ext (by simp),
    show Fin.ofNat 4 (4 * t + 1 + 1) = 2 from Fin.ext (by simp; omega)]
  decide +kernel

variable [ExpField K] {G : FactorGraph K V F}

/-- On any factor graph with a positive partition function, t blocks of one feed-forward step and
one attention step compute exactly the beliefs of t rounds of sum-product. These steps have no
weights; `Theorems/Stack.lean` has a transformer that does. -/
theorem transformer_eq_sumProduct (proper : G.Proper) (t : Nat) : G.transformer t = G.belief t :=
  funext fun v => by
    rw [transformer, blocks_eq proper, variableUnit_eq fun a => proper.messages_nonneg t a v]
    rfl

/-- updateBelief is half of a round. For a variable with two states and two incoming messages, the
variable's step is updateBelief of those messages. The other half is the factors' step. -/
@[corrects "bp.update_is_round"]
theorem variableUnit_eq_updateBelief {μ : Messages K V F} {v : Fin V} (binary : G.states v = 2)
    (nonneg : ∀ a s, 0 ≤ μ a v s) (total : ∀ a, μ a v 0 = 1 - μ a v 1) (a b : Fin F) :
    G.variableUnit μ [a, b] v 1 = updateBelief (μ a v 1) (μ b v 1) := by
  simp [variableUnit_eq nonneg, binary, normalise, List.range_succ, total, updateBelief,
    Lean.Grind.Semiring.add_comm]

/-- On a tree of diameter at most d, t ≥ d/2 such blocks output the true marginal of every
variable, whatever the arity of the factors. -/
theorem transformer_eq_marginal (forest : G.IsForest) (proper : G.Proper)
    (diameter : G.DiameterAtMost d) (enough : d ≤ 2 * t) (v : Fin V) {s : Nat}
    (state : s < G.states v) : G.transformer t v s = G.marginal v s := by
  rw [transformer_eq_sumProduct proper t]
  exact belief_eq_marginal forest proper diameter enough v state

end BPVerify
