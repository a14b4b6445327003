import BPVerify.Export.Json
import BPVerify.Theorems.Construction
import BPVerify.Theorems.Stability
import BPVerify.Theorems.Uniqueness

/-!
# What each part of a layer should be, and how far off it can be

The expected values are measured on the construction. Each threshold is a formula in the error `eps`
of its part, and an `example` checks that it is the bound of that part's stability theorem.
-/

namespace BPVerify.Invariants

open Lean

def routingThreshold : Formula := ⟨["eps"], 10 / 9 * .var "eps"⟩

def transportThreshold : Formula := ⟨["eps"], 20 / 9 * .var "eps"⟩

def ffnThreshold : Formula := ⟨["eps"], 7 * .var "eps"⟩

/-- The largest error that every stability theorem covers. -/
def limit (K : Type) [OrderedField K] : K := 1 / 20

section
variable {K : Type} [ExpField K] {n d r : Nat} {ε w0 w1 c : K} (L : Layer K n d r)

example := fun wiring i target h copies (m : Vec K n) ends =>
  (routing_stable (ε := ε) (m := m) L wiring i target h copies ends : _ ≤ routingThreshold.eval [ε])

example := fun two s close =>
  ((transport_stable (ε := ε) L two s close).1 : _ ≤ transportThreshold.eval [ε])

example := fun (small : ε ≤ limit K) close =>
  ((ffn_stable (ε := ε) (w0 := w0) (w1 := w1) (c := c) small close).1 : _ ≤ ffnThreshold.eval [ε])

end

private def threshold (bound : Formula) (stability : Name) : Json :=
  json% { term: $bound.term, limit: $(limit Rat), "theorem": $stability }

/-- At sharpness 1, on two tokens whose heads all point to token 0. -/
def specification : Json :=
  let L := construction 2 (1 : Rat)
  let x : Input Rat 2 := ⟨fun _ => 1 / 2, fun _ _ => 0⟩
  let attention := L.attention hardmax x 0
  json% {
    routing: {
      expected: { target: [$(attention 0 0)], gap: [$(L.score x 0 0 0 - L.score x 0 0 1)] },
      theorems: $([``construction_peaks, ``construction_routes, ``one_sub_softmax_le]),
      threshold: $(threshold routingThreshold ``routing_stable)
    },
    transport: {
      expected: {
        gain: [$(L.gain 0 0)],
        cross: [$(L.gain 0 1)],
        offset: [$(L.offset attention x.pointer 0 0)]
      },
      theorems: $([``construction_transports, ``exact_forces_weights_of_separate]),
      threshold: $(threshold transportThreshold ``transport_stable)
    },
    ffn: {
      expected: { weight: $L.weight, bias: [$L.bias] },
      theorems: $([``ffn_exact_iff]),
      threshold: $(threshold ffnThreshold ``ffn_stable)
    }
  }

end BPVerify.Invariants
