import BPVerify.Attention.Defs

/-! # Top-k, top-p, label smoothing and cross-entropy -/

namespace BPVerify.Decoding

section
variable {K : Type} [OrderedField K] {n : Nat}

/-- The total weight of the tokens that satisfy `P`. -/
def mass (weight : Vec K n) (P : Fin n → Prop) [DecidablePred P] : K :=
  ∑ i, if P i then weight i else 0

/-- The weights of the kept tokens, rescaled to sum to one. -/
def restrict (weight : Vec K n) (kept : Fin n → Prop) [DecidablePred kept] : Vec K n :=
  fun j => (if kept j then weight j else 0) / mass weight kept

/-- Top-k keeps a token if fewer than `k` have a greater score. So it keeps all of a tie. -/
abbrev TopK (k : Nat) (score : Vec K n) (j : Fin n) : Prop :=
  mass (fun _ => (1 : K)) (fun i => score j < score i) < k

/-- Token `i` comes before `j`: it is likelier, or as likely with a higher index. -/
abbrev Ahead (p : Vec K n) (i j : Fin n) : Prop := p j < p i ∨ p j ≤ p i ∧ j < i

/-- Top-p keeps a token if those before it have not reached `P`. It always keeps the first. -/
abbrev TopP (P : K) (p : Vec K n) (j : Fin n) : Prop :=
  mass p (Ahead p · j) < P ∨ ∀ i, ¬ Ahead p i j

/-- The training target of a token whose one-hot target is `y`, under label smoothing `ε`. -/
def smoothTarget (y ε tokens : K) : K := (1 - ε) * y + ε / tokens

/-- The slope of cross-entropy in the logit of a token with probability `p` and target `y`. -/
def entropySlope (p y : K) : K := p - y

end

/-- The cross-entropy of logits against a target distribution. -/
def crossEntropy {K : Type} [ExpField K] {n : Nat} (target score : Vec K n) : K :=
  ∑ j, -target j * log (softmax score j)

end BPVerify.Decoding
