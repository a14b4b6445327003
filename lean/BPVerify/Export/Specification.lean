import BPVerify.Export.Formulas
import BPVerify.Export.Json
import BPVerify.Theorems.Construction
import BPVerify.Theorems.Stability
import BPVerify.Theorems.Uniqueness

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
  ffn: $(Formula.ffn.json ``Formula.eval_ffn),
  softmaxError: $(Formula.softmaxError.json ``Formula.eval_softmaxError)
}

def constants : Json := json% {
  beliefLow: $((beliefLow : Rat)),
  beliefHigh: $((beliefHigh : Rat)),
  clamp: $((clampMargin : Rat))
}

open Construction (terms) in
def gatherUpdate : Json := json% {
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

private def threshold (bound : Formula) (stability : Name) : Json :=
  json% { term: $bound.term, limit: $((Threshold.limit : Rat)), "theorem": $stability }

def invariants : Json := json% {
  routing: {
    expected: { target: [$((Expected.target : Rat))], gap: [$((Expected.gap : Rat))] },
    theorems: $([``construction_peaks, ``construction_routes, ``softmax_off_target_le]),
    threshold: $(threshold .routingThreshold ``routing_stable)
  },
  transport: {
    expected: {
      gain: [$((Expected.gain : Rat))],
      cross: [$((Expected.cross : Rat))],
      offset: [$((Expected.offset : Rat))]
    },
    theorems: $([``construction_transports, ``exact_forces_weights_of_separate]),
    threshold: $(threshold .transportThreshold ``transport_stable)
  },
  ffn: {
    expected: { weight: $((Expected.weight : Vec Rat 2)), bias: [$((Expected.bias : Rat))] },
    theorems: $([``ffn_exact_iff]),
    threshold: $(threshold .ffnThreshold ``ffn_stable)
  }
}

/-- Print the specification, with the tags of all imported modules. -/
def print : MetaM Unit := do
  let tagged ← (tags.getState (← getEnv)).mapM Tag.json
  IO.println <| Json.compress <| json% {
    format: 1,
    formulas: $formulas,
    constants: $constants,
    constructions: { "gather-update": $gatherUpdate },
    invariants: $invariants,
    tags: $tagged
  }

end BPVerify.Specification
