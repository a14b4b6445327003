import BPVerify.Real.Exponential
import BPVerify.Theorems.Boolean
import BPVerify.Theorems.Concepts
import BPVerify.Theorems.Gates
import BPVerify.Theorems.General
import BPVerify.Theorems.Pooling
import BPVerify.Theorems.Relu
import BPVerify.Theorems.Stability
import BPVerify.Theorems.SumProduct
import BPVerify.Theorems.Uniqueness

/-!
# The headline theorems over the real numbers

Each theorem is applied here at `Real`, to data that meets all its hypotheses. So none of them is
vacuous.
-/

namespace BPVerify.Reals

/-- `Real` is an ordered field in which every bounded, non-empty set has a least upper bound. That
determines the real numbers up to isomorphism. -/
theorem complete (S : Real → Prop) (nonempty : ∃ x, S x) (bounded : ∃ b, ∀ x, S x → x ≤ b) :
    ∃ s, (∀ x, S x → x ≤ s) ∧ ∀ b, (∀ x, S x → x ≤ b) → s ≤ b :=
  (Real.exists_supremum nonempty bounded).imp fun _ h => ⟨h.upper, h.least⟩

private theorem one_pos : (0 : Real) < 1 := by grind

/-- Three tokens. Each points to the next one and to the one after. -/
noncomputable def ring : Input Real 3 := ⟨contrast 0 beliefHigh (1 / 2), fun i h => i + h.succ⟩

theorem ring_valid : ring.Valid := inRange_contrast 0 inRange_high inRange_half

theorem pooling : updateBelief (beliefHigh : Real) beliefLow =
    sigmoid (logit beliefHigh + logit beliefLow) :=
  updateBelief_eq_sigmoid inRange_high.uncertain inRange_low.uncertain

theorem bayes : updateBelief (posterior (1 / 2 : Real) 1 (1 / 2)) (posterior (1 / 2) 1 (1 / 2)) =
    posterior (1 / 2) (1 * 1) (1 / 2 * (1 / 2)) :=
  updateBelief_eq_posterior one_pos inRange_half.uncertain.1 one_pos inRange_half.uncertain.1

theorem general (L : Layer Real 3 32 8) (i : Fin 3) : L.output softmax ring i =
    (L.implicitGraph (L.attention softmax ring) ring.pointer).round ring.belief i :=
  output_eq_weightedRound L softmax ring i

/-- The construction's implicit graph has no negative entry. -/
theorem general_nonneg (i : Fin 3) (k : Fin 2) (s : Nat) {x : Assignment 3}
    (binary : ∀ j, x j ≤ 1) :
    let L := construction 3 (16 : Real)
    0 ≤ (L.implicitGraph (L.attention softmax ring) ring.pointer).table i k s x :=
  implicitGraph_table_nonneg _ _ _ i k (fun m range => by
    rw [Construction.slot_eq]
    exact (isDistribution_softmax _ i).dot_mem range) s binary

theorem hardmax_exact : (construction 3 1).output hardmax ring 1 = ring.reference 1 :=
  construction_hardmax_exact one_pos ring_valid 1

theorem softmax_error : |(construction 3 16).output softmax ring 1 - ring.reference 1| ≤
    softmaxError ((3 : Nat) : Real) 16 :=
  construction_softmax_error (by grind) ring_valid 1

/-- The table of `linkedPair` holds zeros. -/
theorem tree_exact : (linkedPair Real).transformer 2 1 1 = 2 / 3 :=
  (transformer_eq_marginal linkedPair_isForest linkedPair_proper linkedPair_diameter (by decide) 1
    Nat.one_lt_two).trans linkedPair_marginal

theorem implementation (t : Nat) : (linkedPair Real).transformer t = (linkedPair Real).belief t :=
  transformer_eq_sumProduct linkedPair_proper t

/-- One factor: variable 0 is the OR of variables 1 and 2. -/
noncomputable def orFactor : FactorGraph Real 3 1 where
  states _ := 2
  scope _ := [0, 1, 2]
  scope_nodup := by decide
  table _ row := Gate.or.table (row.tail.map (· == 1)) (row.headD 0 == 1)

theorem or_message : orFactor.toVariable (fun _ _ _ => 1 / 2) 0 0 1 = orBelief (1 / 2) (1 / 2) :=
  (toVariable_eq_gate_message (g := .or) (inputs := [1, 2]) rfl (fun _ _ => rfl) rfl
    fun _ _ => ⟨rfl, by grind⟩).trans (Gate.message_or_pair _ _)

/-- An OR of five ANDs of three leaves each. -/
def orOfAnds : Circuit := .gate .or 5 fun i => .gate .and 3 fun j => .leaf (3 * i + j)

theorem orOfAnds_within : orOfAnds.Within 5 2 :=
  .gate (by decide) (by decide) fun _ => .gate (by decide) (by decide) fun _ => .leaf

theorem binarise_depth : orOfAnds.binarise.depth ≤ 2 * 3 := circuit_binarise_depth orOfAnds_within

theorem binarise :
    orOfAnds.binarise.message (fun _ => (1 / 2 : Real)) = orOfAnds.message fun _ => 1 / 2 :=
  circuit_binarise_exact orOfAnds_within fun _ => inRange_half.uncertain

theorem ffn_unique : ¬ ∀ a b : Real, InRange a → InRange b → ffn 1 1 1 a b = updateBelief a b :=
  fun exact => Std.ne_of_lt one_pos ((ffn_exact_iff 1 1 1).mp exact).2.2.symm

/-- The construction meets the hypotheses of uniqueness. -/
theorem weights_unique : (construction 3 (1 : Real)).bias = 0 :=
  (exact_forces_weights_of_separate (construction 3 1) hardmax ring.pointer 0 (ring.pointer 0)
    (show (1 : Fin 3) ≠ 2 by decide)
    (fun s => let h := construction_transports (n := 3) (1 : Real) s
      ⟨h.2.1 _ (by omega), h.2.2.1⟩)
    (fun m _ => Construction.attention_hardmax 1 ⟨m, ring.pointer⟩ 0 one_pos)
    fun m range => construction_hardmax_exact (x := ⟨m, ring.pointer⟩) one_pos range 0).2.1

theorem ffn_near : |(1 : Real) - 1| ≤ 7 * (1 / 20) :=
  (ffn_stable (w1 := 1) (c := 0) (Std.le_refl _) fun a b ha hb => by
    rw [ffn_one_one_zero ha.uncertain hb.uncertain]
    grind).1

theorem transport_near :
    |(construction 3 (1 : Real)).gain 0 0 - 1| ≤ 20 / 9 * 0 :=
  (transport_stable _ (by decide) 0 fun x i _ => by
    rw [Construction.slot_eq, Input.routing, single_dot, Input.pointed]
    grind).1

/-- A softmax head is never exact, yet for every ε > 0 some head meets the hypothesis. -/
theorem routing_near {ε : Real} (pos : 0 < ε) : ∃ L : Layer Real 2 8 2,
    1 - L.attention softmax ⟨contrast 0 beliefLow beliefHigh, fun _ _ => 0⟩ 0 0 0 ≤
      10 / 9 * ε :=
  (not_routing_stable_everywhere pos fun _ _ => 0).imp fun L h =>
    routing_stable L _ 0 0 0 h.1 (.inl rfl)

theorem rank_one (L : Layer Real 3 8 1) : ¬ L.Routes 0 := not_rank_one_routes L (by decide) 0

/-- The refuted reading is not empty: one pass does pool two beliefs. -/
theorem one_pass : gatherUpdate (fun _ => ring.pointer) ring.belief 1 1 =
    (construction 3 1).output hardmax ring 1 := hardmax_exact.symm

theorem gather_both :
    (construction 3 1).slot ((construction 3 1).attention hardmax ring 0) ring 0 = ring.pointed 0 :=
  gather_holds_both one_pos ring 0

theorem relu_inexact :
    ¬ ∀ a b : Real, InRange a → InRange b → relu (1 * a + 1 * b + -(1 / 2)) = updateBelief a b :=
  not_relu_exact (IsReluNetwork.affine 1 1 (-(1 / 2))).relu

/-- A machine with two states that can be set to 0, set to 1 or flipped. -/
def flipFlop (state : Fin 2) (symbol : Fin 3) : Fin 2 :=
  if symbol = 0 then 0 else if symbol = 1 then 1 else 1 - state

/-- It separates 2² words, so the bound `nⁿ` is reached. -/
theorem concepts : [[], [0], [1], [2]].Pairwise (Separates flipFlop) := by
  unfold Separates
  decide

end BPVerify.Reals
