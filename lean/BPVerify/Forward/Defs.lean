import BPVerify.SumProduct.Defs

/-!
# Hidden Markov models, their posteriors, and the forward algorithm

A list of symbols or of states has the latest one first, so `x :: seen` is `seen` followed by `x`.
-/

namespace BPVerify

variable {K : Type}

/-- `transition x r s` is the probability, in state `r`, of emitting `x` and moving to `s`. -/
structure HiddenMarkov (K : Type) where
  states : Nat
  symbols : Nat
  start : Nat → K
  transition : Nat → Nat → Nat → K

/-- Every list of `n` states, out of `k`. -/
def statePaths (k : Nat) : Nat → List (List Nat)
  | 0 => [[]]
  | n + 1 => (List.range k).flatMap fun s => (statePaths k n).map (s :: ·)

variable [OrderedField K]

/-- What one earlier state adds to the mass of a new state. -/
def forwardTerm (belief transition : K) : K := belief * transition

/-- The belief in a state, from its mass and the total of all masses. -/
def forwardBelief (mass total : K) : K := mass / total

namespace HiddenMarkov

variable (H : HiddenMarkov K)

/-- The start, and the emissions and moves out of each state, are distributions. -/
structure Stochastic : Prop where
  start_nonneg : ∀ s, 0 ≤ H.start s
  start_total : sum (List.range H.states) H.start = 1
  transition_nonneg : ∀ x r s, 0 ≤ H.transition x r s
  transition_total : ∀ r < H.states,
    (∑ x ∈ (List.range H.symbols), ∑ s ∈ (List.range H.states), H.transition x r s) = 1

/-- The probability of taking a path of states, and emitting the given symbols on the way. -/
def pathWeight : (seen path : List Nat) → K
  | [], [s] => H.start s
  | x :: seen, s :: r :: path => pathWeight seen (r :: path) * H.transition x r s
  | _, _ => 0

/-- The probability of emitting `seen` and then being in state `s`: a sum over all paths. -/
def ending (seen : List Nat) (s : Nat) : K :=
  ∑ path ∈ (statePaths H.states seen.length), H.pathWeight seen (s :: path)

/-- The probability of emitting `seen`: a sum over all paths. -/
def probability (seen : List Nat) : K :=
  sum (statePaths H.states (seen.length + 1)) (H.pathWeight seen)

/-- The probability of being in state `s`, given `seen`, by Bayes' rule. -/
def posterior (seen : List Nat) (s : Nat) : K := H.ending seen s / H.probability seen

/-- The probability that `x` is the next symbol, given `seen`. -/
def nextSymbol (seen : List Nat) (x : Nat) : K := H.probability (x :: seen) / H.probability seen

/-- The mass of state `s` once `x` is emitted, from the belief before it. -/
def mass (belief : Nat → K) (x s : Nat) : K :=
  ∑ r ∈ (List.range H.states), forwardTerm (belief r) (H.transition x r s)

/-- The total of the masses once `x` is emitted. -/
def total (belief : Nat → K) (x : Nat) : K := sum (List.range H.states) (H.mass belief x)

/-- The forward algorithm's belief after `seen`. -/
def forward : (seen : List Nat) → Nat → K
  | [] => H.start
  | x :: seen => fun s => forwardBelief (H.mass (forward seen) x s) (H.total (forward seen) x)

/-- The chain of the states behind `seen`. Variable `i` is the state `i` symbols ago, and factor
`i` leads into it: by a transition, or for the earliest state by the start. -/
def chain (seen : List Nat) : FactorGraph K (seen.length + 1) (seen.length + 1) where
  states _ := H.states
  scope i := if h : i.val < seen.length then [⟨i + 1, by omega⟩, i] else [i]
  scope_nodup i := by split <;> simp [Fin.ext_iff]
  table i row :=
    if h : i.val < seen.length then H.transition seen[i.val] (row.getD 0 0) (row.getD 1 0)
    else H.start (row.getD 0 0)

/-- Two states that never change. `likelihood x s` is the probability of `x` in state `s`. -/
def static (symbols : Nat) (prior : K) (likelihood : Nat → Nat → K) : HiddenMarkov K where
  states := 2
  symbols := symbols
  start s := if s = 1 then prior else 1 - prior
  transition x r s := if r = s then likelihood x s else 0

end HiddenMarkov
end BPVerify
