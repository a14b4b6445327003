import BPVerify.Layer.Defs
import BPVerify.SumProduct.Defs

/-!
# Weighted belief propagation

Each of `n` binary variables receives two sum-product messages, raises them to fixed powers, and
multiplies them with its prior. With exponents 1 and a flat prior this is the ordinary update.
Nothing here refers to a layer's weights.
-/

namespace BPVerify

variable {K : Type} [ExpField K] {n : Nat}

/-- The probability of state `s`, which is 0 or 1, under the belief `p`. -/
def bernoulli (p : K) (s : Nat) : K := if s = 1 then p else 1 - p

/-- A positive number to any power. -/
def power (base exponent : K) : K := exp (exponent * log base)

/-- Two factors for each variable. `table i k s x` ties state `s` of variable `i` to the states `x`
of the senders. Entries may be negative, which is why messages are clipped. -/
structure WeightedGraph (K : Type) (n : Nat) where
  table : Fin n → Fin 2 → Nat → Assignment n → K
  exponent : Fin 2 → K
  prior : Nat → K

namespace WeightedGraph

/-- The sum-product message from factor `k` to variable `i`, when the senders believe `m`. -/
def message (G : WeightedGraph K n) (m : Vec K n) (i : Fin n) (k : Fin 2) (s : Nat) : K :=
  ∑ x ∈ (assignments (fun _ => 2) (List.finRange n) fun _ => 0),
    G.table i k s x * ∏ j, bernoulli (m j) (x j)

/-- One round: the new belief of variable `i`. -/
def round (G : WeightedGraph K n) (m : Vec K n) (i : Fin n) : K :=
  normalise 2 (fun s => G.prior s * ∏ k, power (clamp (G.message m i k s)) (G.exponent k)) 1

end WeightedGraph
end BPVerify
