import BPVerify.Algebra.Expectation
import BPVerify.Layer.Defs
import BPVerify.SumProduct.Defs

/-!
# Weighted pooling on a graph of binary variables

Each of `n` variables receives a message from each of two factors, raises them to fixed powers, and
multiplies them with its prior. With exponents 1 and a flat prior this is `updateBelief`.

It is not sum-product: a factor reads its senders' whole beliefs, where sum-product leaves out what
the receiver told them. Nothing here refers to a layer's weights.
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

/-- The message from factor `k` to variable `i`: the mean of its table over independent senders
that believe `m`. -/
def message (G : WeightedGraph K n) (m : Vec K n) (i : Fin n) (k : Fin 2) (s : Nat) : K :=
  expectation [0, 1] (List.ofFn fun j => bernoulli (m j))
    fun states => G.table i k s (states.getD · 0)

/-- One round: the new belief of variable `i`. -/
def round (G : WeightedGraph K n) (m : Vec K n) (i : Fin n) : K :=
  normalise 2 (fun s => G.prior s * ∏ k, power (clamp (G.message m i k s)) (G.exponent k)) 1

end WeightedGraph
end BPVerify
