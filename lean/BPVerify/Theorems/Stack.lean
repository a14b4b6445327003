import BPVerify.Stack.Softmax
import BPVerify.Theorems.Errors

/-!
# A stack of ordinary transformer blocks is belief propagation

`Stack.weights β` is one block with two heads. It does not depend on the graph, which enters as
`G.tokens`. Here the graph is narrow and its tables are positive. Rewriting lifts both limits.
-/

namespace BPVerify

open FactorGraph Stack

variable {K : Type} [ExpField K] {V F d L : Nat} {G : FactorGraph K V F} {β B : K}
  {κ : PerEdge K V F}

theorem FactorGraph.Narrow.proper (narrow : G.Narrow) (positive : ∀ a row, 0 < G.table a row) :
    G.Proper :=
  ⟨fun a row => Std.le_of_lt (positive a row), sum_pos_of_pos (i := fun _ => 0)
    (mem_joint.mpr (narrow.live positive).states_pos) fun _ _ => prod_pos fun _ _ => positive ..⟩

/-- Take a binary graph with positive tables of up to three variables, in which each message reads
at most two others. Under hardmax, after L blocks with the explicit weights, each edge's token holds
the log-odds of its message after L rounds of sum-product. The graph may have loops. -/
@[proves_part "bp.implementation", proves_part "bp.layers_rounds"]
theorem stack_hardmax_eq_messages (narrow : G.Narrow) (positive : ∀ a row, 0 < G.table a row)
    (sharp : 0 < β) (L : Nat) {a : Fin F} {v : Fin V} (mem : v ∈ G.scope a) :
    Block.stack hardmax (List.replicate L (weights β)) G.tokens (G.token a v) messageDim =
      logOdds (G.messages L a v) := by
  obtain ⟨pooled, state⟩ := stack_embed β hardmax G.program L
  rw [tokens, state]
  exact (holds_run_hardmax narrow positive sharp L).token a v mem

/-- Take a narrow binary graph with positive tables, loops allowed. Under hardmax, the read-out of L
blocks with the explicit weights is exactly the belief after L rounds of sum-product. The weights do
not depend on the graph. -/
@[proves_part "bp.exact_any_graph", proves_part "bp.layers_rounds", corrects "bp.update_is_round"]
theorem stack_hardmax_eq_belief (narrow : G.Narrow) (positive : ∀ a row, 0 < G.table a row)
    (sharp : 0 < β) (L : Nat) (v : Fin V) :
    G.readOut (Block.stack hardmax (List.replicate L (weights β)) G.tokens) v = G.belief L v 1 := by
  obtain ⟨pooled, state⟩ := stack_embed β hardmax G.program L
  rw [tokens, state]
  exact (holds_run_hardmax narrow positive sharp L).readOut_eq narrow pooled

/-- Take a narrow binary forest of diameter at most d, with positive tables. Under hardmax, L ≥ d/2
blocks with the explicit weights give its true marginals exactly. -/
@[proves_part "bp.tree_exact"]
theorem stack_hardmax_eq_marginal (narrow : G.Narrow) (positive : ∀ a row, 0 < G.table a row)
    (sharp : 0 < β) (forest : G.IsForest) (diameter : G.DiameterAtMost d) (enough : d ≤ 2 * L)
    (v : Fin V) :
    G.readOut (Block.stack hardmax (List.replicate L (weights β)) G.tokens) v = G.marginal v 1 := by
  rw [stack_hardmax_eq_belief narrow positive sharp]
  exact belief_eq_marginal forest (narrow.proper positive) diameter enough v
    (narrow.binary v ▸ Nat.one_lt_two)

/-- Under softmax, with n tokens and table entries within a factor exp(B) of each other, each block
adds at most ε = 16·B·(n − 1)·exp(−β) to each message. So the read-out of L blocks is within the
bound that the error recursion computes from ε of the belief after L rounds, for any valid
slopes. -/
@[qualifies "bp.implementation"]
theorem stack_softmax_error (narrow : G.Narrow) (positive : ∀ a row, 0 < G.table a row)
    (ratios : G.RatiosAtMost B) (nonneg : 0 ≤ B) (sharp : 0 ≤ β) (slopes : G.Slopes κ) (L : Nat)
    (v : Fin V) :
    |G.readOut (Block.stack softmax (List.replicate L (weights β)) G.tokens) v - G.belief L v 1| ≤
      G.beliefError (G.errorBound (fun _ _ _ => leakError ((G.edges.length + 1 : Nat) : K) B β)
        (fun _ => κ) L) v := by
  obtain ⟨pooled, state⟩ := stack_embed β softmax G.program L
  have flat : G.decode (run β softmax G.program 0) = G.messages 0 := by
    funext a v s
    simp [decode, run, messages]
  rw [tokens, state, (holds_decode (run_last β softmax L)).readOut_eq narrow]
  exact (near_errorBound (run := fun L => G.decode (run β softmax G.program L))
    (by rw [flat]; exact .flat)
    (fun i _ => near_round_softmax positive ratios nonneg narrow sharp i)
    fun _ _ a v mem => (slopes a v mem).2 _ _).abs_beliefFrom_sub_le
    (narrow.binary v ▸ Nat.one_lt_two)

/-- On a forest, the same bound holds against the true marginals. -/
theorem stack_softmax_marginal_error (narrow : G.Narrow) (positive : ∀ a row, 0 < G.table a row)
    (ratios : G.RatiosAtMost B) (nonneg : 0 ≤ B) (sharp : 0 ≤ β) (slopes : G.Slopes κ)
    (forest : G.IsForest) (diameter : G.DiameterAtMost d) (enough : d ≤ 2 * L) (v : Fin V) :
    |G.readOut (Block.stack softmax (List.replicate L (weights β)) G.tokens) v - G.marginal v 1| ≤
      G.beliefError (G.errorBound (fun _ _ _ => leakError ((G.edges.length + 1 : Nat) : K) B β)
        (fun _ => κ) L) v := by
  rw [← belief_eq_marginal forest (narrow.proper positive) diameter enough v
    (narrow.binary v ▸ Nat.one_lt_two)]
  exact stack_softmax_error narrow positive ratios nonneg sharp slopes L v

/-- The source's sigmoid unit is a case of this block's MLP. Given two beliefs as log-odds in its
slots, the MLP with the explicit weights writes updateBelief of them, as log-odds, on every
token. -/
theorem mlp_pools_updateBelief (t : Fields K) (message pooled : K) {p q : K} (hp : Uncertain p)
    (hq : Uncertain q) :
    sigmoid ((weights β).feedForward (vecOfList (layout t message pooled (logit p) (logit q)))
      pooledDim) = updateBelief p q := by
  rw [feedForward_layout, ← sigmoid_logit (hp.updateBelief hq), logit_updateBelief hp hq]
  rfl

end BPVerify
