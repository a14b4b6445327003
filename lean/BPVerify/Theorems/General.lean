import BPVerify.Layer.Repeated
import BPVerify.Theorems.Construction
import BPVerify.Theorems.SumProduct
import BPVerify.Weighted.Implicit

/-! # Every gather-update layer pools weighted beliefs, and pooling alone is not sum-product -/

namespace BPVerify

variable {K : Type} [ExpField K] {n d r : Nat}

/-- For any weights, any input and any attention rule, the gather-update layer's output is one round
of weighted pooling on a graph built from the weights, the wiring and the attention pattern. The FFN
weights are the exponents and its bias is the prior log-odds. For general weights the graph's
tables can have negative entries, and messages are clipped as the layer clips its slots. -/
@[proves_part "bp.general", proves_part "bp.graph_from_weights"]
theorem output_eq_weightedRound (L : Layer K n d r) (N : Normaliser K n) (x : Input K n)
    (i : Fin n) :
    L.output N x i = (L.implicitGraph (L.attention N x) x.pointer).round x.belief i := by
  rw [Layer.output, Layer.readout, ffn_eq_normalise (clamp_uncertain _) (clamp_uncertain _)]
  simp only [WeightedGraph.round, Layer.message_implicitGraph]
  simp [normalise, List.range_succ, List.finRange_succ, Layer.implicitGraph, bernoulli,
    clamp_one_sub]

/-- If the slots stay in [0, 1] whenever the beliefs do, the implicit graph's tables are
conditional probabilities. -/
@[proves_part "bp.graph_from_weights"]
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

/-- The graph depends on the input, through the attention. For some softmax layer, no single
weighted graph gives its outputs on all inputs. -/
@[qualifies "bp.graph_from_weights"]
theorem not_graph_from_weights : ∃ L : Layer K 2 8 2, ¬ ∃ G : WeightedGraph K 2,
    ∀ (x : Input K 2) i, x.Valid → L.output softmax x i = G.round x.belief i := by
  refine ⟨construction 2 99, fun ⟨G, same⟩ => ?_⟩
  have close (p : Fin 2) : |G.round (contrast 0 beliefHigh (1 / 2)) 0 -
      contrast 0 beliefHigh (1 / 2) p| ≤ 1 / 10 := by
    let x : Input K 2 := ⟨contrast 0 beliefHigh (1 / 2), fun _ h => if h = 0 then p else 1⟩
    have valid : x.Valid := inRange_contrast 0 inRange_high inRange_half
    have error := construction_softmax_error (β := (99 : K)) (by clear same; grind) valid 0
    rw [same x 0 valid, show x.reference 0 = x.belief p from updateBelief_half _] at error
    refine Std.le_trans error ?_
    have := exp_mul_one_sub_le (-99 : K)
    rw [softmaxError, ← Lean.Grind.Semiring.ofNat_eq_natCast]
    clear same error
    grind
  have first : |_ - (19 / 20 : K)| ≤ _ := close 0
  have second : |_ - (1 / 2 : K)| ≤ _ := close 1
  clear same close
  grind

/-- No number of gather-update passes gives sum-product's belief on a tree of two variables, with
evidence e on one of them. Allow any number of tokens, and any wiring in each pass. Let each token
start with e, with 1 − e, with any constant, such as one computed from the tables, or with anything
else whose log-odds are affine in those of e. For some e in [1/20, 19/20] the result is wrong,
however many rounds t ≥ 2 it is compared with. Two is when the evidence reaches the other
variable. -/
@[refutes "bp.update_is_round", qualifies "bp.general"]
theorem not_updateBelief_is_round (wiring : Nat → Fin n → Fin 2 → Fin n) (slope offset : Vec K n)
    (passes : Nat) (i : Fin n) {t : Nat} (enough : 2 ≤ t) :
    ¬ ∀ e, InRange e →
      gatherUpdate wiring (fun j => sigmoid (slope j * logit e + offset j)) passes i =
        (noisyPair e).belief t 1 1 := fun same => by
  obtain ⟨a, c, affine⟩ := gatherUpdate_affine wiring slope offset passes i
  have value (e : K) (range : InRange e) : exp (a * logit e + c) = odds ((1 + e) / 3) := by
    rw [← odds_sigmoid, ← affine, same e range, belief_eq_marginal (G := noisyPair e)
      (linkedPair_isForest (K := K)) (noisyPair_proper range.uncertain)
      (linkedPair_diameter (K := K)) (by omega) 1 Nat.one_lt_two, noisyPair_marginal]
  clear same affine
  -- The evidence has odds 1, 2 and 4, which are evenly spaced in log-odds. The beliefs' are not.
  have two : InRange (2 / 3 : K) := by rw [inRange_iff]; clear value; grind
  have four : InRange (4 / 5 : K) := by rw [inRange_iff]; clear value; grind
  have double : logit (4 / 5 : K) = logit (2 / 3) + logit (2 / 3) := by
    rw [← logit_updateBelief two.uncertain two.uncertain, updateBelief]
    clear value
    exact congrArg logit (by grind)
  have spaced : exp (a * logit (1 / 2) + c) * exp (a * logit (4 / 5) + c) =
      exp (a * logit (2 / 3) + c) * exp (a * logit (2 / 3) + c) := by
    rw [← exp_add, ← exp_add, logit_half, double]
    clear value double
    exact congrArg exp (by grind)
  rw [value _ inRange_half, value _ four, value _ two] at spaced
  clear value double
  grind [odds]

end BPVerify
