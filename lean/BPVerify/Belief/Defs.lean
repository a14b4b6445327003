import BPVerify.Algebra.Field

/-! # Beliefs about a binary hypothesis, and how independent evidence pools -/

namespace BPVerify

section
variable {K : Type} [OrderedField K]

/-- `p` is a belief short of certainty, so its odds are positive and finite. -/
def Uncertain (p : K) : Prop := 0 < p ∧ p < 1

/-- The odds of a belief. -/
def odds (p : K) : K := p / (1 - p)

/-- The belief after pooling independent evidence `a` and `b`: their odds multiply. -/
def updateBelief (a b : K) : K := a * b / (a * b + (1 - a) * (1 - b))

/-- Bayes' rule: the probability of a hypothesis with the given prior, after evidence that has
likelihood `ifTrue` when it holds and `ifFalse` when it does not. -/
def posterior (prior ifTrue ifFalse : K) : K :=
  prior * ifTrue / (prior * ifTrue + (1 - prior) * ifFalse)

/-- The probability that two independent events both happen. -/
def andBelief (a b : K) : K := a * b

/-- The probability that at least one of two independent events happens. -/
def orBelief (a b : K) : K := 1 - (1 - a) * (1 - b)

/-- The least belief of the gather-update task. -/
def beliefLow : K := 1 / 20

/-- The greatest belief of the gather-update task. -/
def beliefHigh : K := 19 / 20

/-- `p` lies in the range of the gather-update task. -/
def InRange (p : K) : Prop := beliefLow ≤ p ∧ p ≤ beliefHigh

end

variable {K : Type} [ExpField K]

/-- The logistic function, from log-odds to a belief. -/
def sigmoid (x : K) : K := 1 / (1 + exp (-x))

/-- The log-odds of a belief. -/
def logit (p : K) : K := log (odds p)

/-- The feed-forward unit: a weighted sum of two log-odds and a bias, read as a belief. -/
def ffn (w0 w1 b u0 u1 : K) : K := sigmoid (w0 * logit u0 + w1 * logit u1 + b)

end BPVerify
