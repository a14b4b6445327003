import BPVerify.Theorems.Construction
import BPVerify.Weighted.Implicit

/-! # Every layer is a round of weighted belief propagation, on a graph that its input picks -/

namespace BPVerify

variable {K : Type} [ExpField K] {n d r : Nat}

/-- For any weights, any input and any attention rule, the layer's output is one round of weighted
belief propagation on a graph built from the weights, the wiring and the attention pattern. The FFN
weights are the exponents and its bias is the prior log-odds. For general weights the graph's
tables can have negative entries, and messages are clipped as the layer clips its slots. -/
@[proves "bp.general", corrects "bp.graph_from_weights"]
theorem output_eq_weightedRound (L : Layer K n d r) (N : Normaliser K n) (x : Input K n)
    (i : Fin n) :
    L.output N x i = (L.implicitGraph (L.attention N x) x.pointer).round x.belief i := by
  rw [Layer.output, Layer.readout, ffn_eq_normalise (clamp_uncertain _) (clamp_uncertain _)]
  simp only [WeightedGraph.round, Layer.message_implicitGraph]
  simp [normalise, List.range_succ, List.finRange_succ, Layer.implicitGraph, bernoulli,
    clamp_one_sub]

/-- If the slots stay in [0, 1] whenever the beliefs do, the implicit graph's tables are
conditional probabilities. -/
theorem implicitGraph_table_nonneg (L : Layer K n d r) (a : Fin n → Fin 2 → Vec K n)
    (wiring : Fin n → Fin 2 → Fin n) (i : Fin n) (k : Fin 2)
    (bounded : ∀ m : Vec K n, (∀ j, 0 ≤ m j ∧ m j ≤ 1) →
      0 ≤ L.slot (a i) ⟨m, wiring⟩ i k ∧ L.slot (a i) ⟨m, wiring⟩ i k ≤ 1)
    (s : Nat) {x : Assignment n} (binary : ∀ j, x j ≤ 1) :
    0 ≤ (L.implicitGraph a wiring).table i k s x := by
  have := bounded (fun j => x j) fun j =>
    ⟨natCast_nonneg _, Lean.Grind.Semiring.natCast_one (α := K) ▸ natCast_le (binary j)⟩
  simp only [Layer.implicitGraph, bernoulli]
  clear bounded
  grind

/-- The weights alone do not define the graph. For some softmax layer, no single weighted graph
gives its outputs on all inputs. -/
@[refutes "bp.graph_from_weights"]
theorem not_graph_from_weights : ∃ L : Layer K 2 8 2, ¬ ∃ G : WeightedGraph K 2,
    ∀ (x : Input K 2) i, x.Valid → L.output softmax x i = G.round x.belief i := by
  refine ⟨construction 2 99, fun ⟨G, same⟩ => ?_⟩
  have close (p : Fin 2) : |G.round (contrast 0 beliefHigh (1 / 2)) 0 -
      contrast 0 beliefHigh (1 / 2) p| ≤ 1 / 10 := by
    let x : Input K 2 := ⟨contrast 0 beliefHigh (1 / 2), fun _ h => if h = 0 then p else 1⟩
    have valid : x.Valid := inRange_contrast 0 inRange_high inRange_half
    have error := construction_softmax_error (β := (99 : K)) (by clear same; grind) valid 0
    rw [same x 0 valid, show x.reference 0 = x.belief p from updateBelief_half_right _] at error
    refine Std.le_trans error ?_
    have := exp_mul_one_sub_le (-99 : K)
    rw [softmaxError, ← Lean.Grind.Semiring.ofNat_eq_natCast]
    clear same error
    grind
  have first : |_ - (19 / 20 : K)| ≤ _ := close 0
  have second : |_ - (1 / 2 : K)| ≤ _ := close 1
  clear same close
  grind

end BPVerify
