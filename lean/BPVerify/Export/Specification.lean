import BPVerify.Derive.Export
import BPVerify.Export.Formulas
import BPVerify.Export.Invariants
import BPVerify.Export.Softmax
import BPVerify.Export.Stack
import BPVerify.Logic.Export
import BPVerify.Theorems.Forward
import BPVerify.Theorems.Gates
import BPVerify.Theorems.SumProduct

/-!
# The specification that Python reads

Every value is computed from the definition that the theorems use, and every theorem name is
checked by Lean.
-/

namespace BPVerify.Specification

open Lean

def formulas : Json := json% {
  updateBelief: $(Formula.updateBelief.json ``Formula.eval_updateBelief),
  sigmoid: $(Formula.sigmoid.json ``Formula.eval_sigmoid),
  logit: $(Formula.logit.json ``Formula.eval_logit),
  odds: $(Formula.odds.json ``Formula.eval_odds),
  tanh: $(Derive.tanhFormula.json ``Derive.eval_tanhFormula),
  atanh: $(Derive.atanhFormula.json ``Derive.eval_atanhFormula),
  logSumExp: $(Derive.logSumExpFormula.json ``Derive.eval_logSumExpFormula),
  parity: $(Derive.parityFormula.json ``Derive.eval_parityFormula),
  ffn: $(Formula.ffn.json ``Formula.eval_ffn),
  softmaxError: $(Formula.softmaxError.json ``Formula.eval_softmaxError),
  andBelief: $(Formula.andBelief.json ``Formula.eval_andBelief),
  orBelief: $(Formula.orBelief.json ``Formula.eval_orBelief),
  entryScore: $(Formula.entryScore.json ``Formula.eval_headScore),
  amplitude: $(Formula.amplitude.json ``Formula.eval_amplitude),
  hotBound: $(Formula.hotBound.json ``Formula.eval_hotBound),
  coldBound: $(Formula.coldBound.json ``Formula.eval_coldBound),
  shotVariance: $(Formula.shotVariance.json ``Formula.eval_shotVariance),
  smoothed: $(Formula.smoothed.json ``Formula.eval_smoothed),
  smoothTarget: $(Formula.smoothTarget.json ``Formula.eval_smoothTarget),
  entropySlope: $(Formula.entropySlope.json ``Formula.eval_entropySlope),
  forwardTerm: $(Formula.forwardTerm.json ``Formula.eval_forwardTerm),
  forwardBelief: $(Formula.forwardBelief.json ``Formula.eval_forwardBelief),
  softplus: $(Formula.softplus.json ``Formula.eval_softplus),
  errorStep: $(Formula.errorStep.json ``Formula.eval_errorStep),
  messageSlope: $(Formula.messageSlope.json ``Formula.eval_messageSlope),
  beliefError: $(Formula.beliefError.json ``Formula.eval_beliefError),
  fixedPointError: $(Formula.fixedPointError.json ``Formula.eval_fixedPointError),
  leakError: $(Formula.leakError.json ``Formula.eval_leakError),
  floorError: $(Formula.floorError.json ``Formula.eval_floorError),
  addMessage: $(Formula.addMessage.json ``Formula.foldl_addMessage),
  scoreWeight: $(Formula.scoreWeight.json ``Formula.eval_maskedSoftmax)
}

def constants : Json := json% {
  beliefLow: $((beliefLow : Rat)),
  beliefHigh: $((beliefHigh : Rat)),
  clamp: $((clampMargin : Rat))
}

open Construction (terms) in
def layer : Json := json% {
  theorems: $([``construction_peaks, ``construction_hardmax_exact, ``construction_softmax_error]),
  tensors: {
    "embed.belief": $terms.belief,
    "embed.position": $(terms.position 0),
    "embed.pointer": $(fun h => terms.pointer h 0),
    "attn.query": $terms.query,
    "attn.key": $terms.key,
    "attn.value": $terms.value,
    "ffn.read": $terms.read,
    "ffn.read_bias": $terms.readBias,
    "ffn.weight": $terms.weight,
    "ffn.bias": [$terms.bias]
  }
}

/-- A two-input gate's table, indexed by its inputs and then its output. -/
private def gateTable (g : Gate) (a b output : Fin 2) : Json :=
  json% ["num", $((g.table [a == 1, b == 1] (output == 1) : Rat))]

private def shape : BinaryCircuit → Json
  | .leaf i => toJson i
  | .gate _ left right => json% [$(shape left), $(shape right)]

/-- Each step names the formulas that it is made of. `splits` shows how gates of 1 to 16 inputs are
binarised, as nested pairs of input numbers. -/
def sumProduct : Json := json% {
  theorems: $([``factorHead_eq_message, ``transformer_eq_sumProduct, ``transformer_eq_marginal,
    ``Gate.message_and_pair, ``Gate.message_or_pair, ``Gate.message_pool_pair,
    ``gate_binarise_exact]),
  tree_theorems: $([``belief_eq_marginal, ``FactorGraph.beliefFrom_eq_marginal]),
  factor_head: { start: "entryScore", step: "addMessage", weight: "scoreWeight" },
  variable_update: { step: "addMessage", weight: "scoreWeight" },
  gates: { "and": "andBelief", "or": "orBelief", pool: "updateBelief" },
  splits: $(fun k : Fin 16 => shape (Gate.and.binarise (k + 1))),
  tensors: {
    "gate.and": $(gateTable .and),
    "gate.or": $(gateTable .or),
    "gate.pool": $(gateTable .pool)
  }
}

/-- The forward algorithm has no weights. A step names the formulas that it is made of. -/
def forward : Json := json% {
  theorems: $([``forward_eq_posterior, ``forward_total_eq_nextSymbol, ``chain_belief_eq_forward,
    ``forward_static_eq_updateBelief]),
  step: { term: "forwardTerm", belief: "forwardBelief" },
  tensors: {}
}

/-- Print the specification, with the tags of all imported modules. -/
def print : MetaM Unit := do
  let tagged ← (tags.getState (← getEnv)).mapM Tag.json
  IO.println <| Json.compress <| json% {
    format: 1,
    formulas: $formulas,
    constants: $constants,
    constructions: {
      "gather-update": $layer,
      "sum-product": $sumProduct,
      forward: $forward,
      "message-passing": $Stack.specification,
      errors: $Errors.specification,
      logic: $Logic.specification
    },
    invariants: $Invariants.specification,
    tags: $tagged
  }

end BPVerify.Specification
