import BPVerify.SumProduct.Defs

/-!
# The distance between messages, and the recursion that adds up errors

Distances are in Hilbert's projective metric, which ignores normalisation. For two states it is the
difference of log-odds. Variables may have any number of states.
-/

namespace BPVerify

variable {K : Type} {V F : Nat}

/-- A number for each message from a factor to a variable. -/
abbrev PerEdge (K : Type) (V F : Nat) := Fin F → Fin V → K

/-- Every bounded, non-empty set has a least upper bound, as in the real numbers. -/
class Complete (K : Type) [OrderedField K] : Prop where
  exists_supremum (S : K → Prop) : (∃ x, S x) → (∃ b, ∀ x, S x → x ≤ b) →
    ∃ s, (∀ x, S x → x ≤ s) ∧ ∀ b, (∀ x, S x → x ≤ b) → s ≤ b

variable [ExpField K]

/-- Both weights on `k` states are positive, and their log-odds between any two states differ by at
most `e`. -/
structure Close (k : Nat) (e : K) (p q : Nat → K) : Prop where
  left_pos : ∀ s < k, 0 < p s
  right_pos : ∀ s < k, 0 < q s
  le : ∀ s < k, ∀ t < k, (log (p s) - log (p t)) - (log (q s) - log (q t)) ≤ e

/-- `tanh (x / 4)`. It turns a distance into a difference of probabilities, and the spread of a
table into the slope of its message. -/
def quarterTanh (x : K) : K := (1 - exp (-(x / 2))) / (1 + exp (-(x / 2)))

/-- A message's error: that of its own step, and `κ` times those of the messages that it reads. -/
def errorStep (ε κ incoming : K) : K := ε + κ * incoming

/-- How far a fixed point can be, when one round moves by `residual` and shrinks by `rate`. -/
def fixedPointError (residual rate : K) : K := residual / (1 - rate)

namespace FactorGraph

variable (G : FactorGraph K V F)

/-- Tables may hold zeros, but none rules out a state by itself. So messages stay positive. -/
structure Live : Prop where
  states_pos : ∀ v, 0 < G.states v
  table_nonneg : ∀ a row, 0 ≤ G.table a row
  exists_row : ∀ a, ∀ v ∈ G.scope a, ∀ s < G.states v,
    ∃ x : Assignment V, (∀ u, x u < G.states u) ∧ x v = s ∧ 0 < G.entry a x

/-- Each message of `μ` is within its own distance of that of `ν`. -/
def Near (e : PerEdge K V F) (μ ν : Messages K V F) : Prop :=
  ∀ a, ∀ v ∈ G.scope a, Close (G.states v) (e a v) (μ a v) (ν a v)

/-- The total of `e` over the messages that the one from `a` to `v` reads. -/
def incoming (e : PerEdge K V F) (a : Fin F) (v : Fin V) : K :=
  ∑ u ∈ ((G.scope a).erase v), ∑ b ∈ ((G.factorsOf u).erase a), e b u

/-- Between `μ` and `ν`, the message from `a` to `v` moves by at most `κ` times what it reads. -/
def SlopeAt (μ ν : Messages K V F) (a : Fin F) (v : Fin V) (κ : K) : Prop :=
  ∀ e, G.Near e μ ν → Close (G.states v) (κ * G.incoming e a v) (G.round μ a v) (G.round ν a v)

/-- `κ` bounds the slope of each message, everywhere. -/
def Slopes (κ : PerEdge K V F) : Prop :=
  ∀ a, ∀ v ∈ G.scope a, 0 ≤ κ a v ∧ ∀ μ ν, G.SlopeAt μ ν a v (κ a v)

/-- The table of `a` is positive, and the other variables move the log-odds that it gives to any
two states of `v` by at most `Δ`. For a 2 × 2 table, `Δ = |log (f₀₀ f₁₁ / (f₀₁ f₁₀))|`. -/
def SpreadAtMost (a : Fin F) (v : Fin V) (Δ : K) : Prop :=
  ∀ x ∈ G.joint, ∀ y ∈ G.joint,
    Close (G.states v) Δ (fun s => G.entry a (x.set v s)) (fun s => G.entry a (y.set v s))

/-- The bound on each message's error after `t` rounds, from each step's error and slope. -/
def errorBound (ε κ : Nat → PerEdge K V F) : Nat → PerEdge K V F
  | 0 => fun _ _ => 0
  | t + 1 => fun a v => errorStep (ε t a v) (κ t a v) (G.incoming (errorBound ε κ t) a v)

/-- The bound on the error of each probability in `v`'s belief, from those of its messages. -/
def beliefError (e : PerEdge K V F) (v : Fin V) : K := quarterTanh (∑ a ∈ (G.factorsOf v), e a v)

/-- The recursion contracts: it shrinks the positive weights `w` by a `rate` below one. -/
structure Contracts (κ w : PerEdge K V F) (rate : K) : Prop where
  slopes : G.Slopes κ
  weight_pos : ∀ a v, 0 < w a v
  rate_nonneg : 0 ≤ rate
  rate_lt_one : rate < 1
  shrinks : ∀ a, ∀ v ∈ G.scope a, κ a v * G.incoming w a v ≤ rate * w a v

/-- The messages are positive, and a round leaves them as they are. -/
def IsFixedPoint (μ : Messages K V F) : Prop :=
  ∀ a, ∀ v ∈ G.scope a, ∀ s < G.states v, 0 < μ a v s ∧ G.round μ a v s = μ a v s

end FactorGraph

/-- The messages of any rule after `t` rounds, from a flat start. It may change with the round. -/
def runRule (rule : Nat → Messages K V F → Messages K V F) : Nat → Messages K V F
  | 0 => fun _ _ _ => 1
  | t + 1 => rule t (runRule rule t)

end BPVerify
