import BPVerify.Attention.Defs
import BPVerify.Belief.Defs

/-!
# The gather-update layer

Two attention heads and a sigmoid unit, for any weights. Token `i` holds a belief and two
pointers, and should output `updateBelief` of the two beliefs that it points to. Everything up to
the read slots is rational, so with `hardmax` it runs over `Rat`.
-/

namespace BPVerify

/-- The weights for `n` tokens, a residual stream of width `d` and heads of rank `r`. -/
structure Layer (K : Type) (n d r : Nat) where
  belief : Vec K d
  position : Fin n → Vec K d
  pointer : Fin 2 → Fin n → Vec K d
  query : Fin 2 → Matrix K r d
  key : Fin 2 → Matrix K r d
  value : Fin 2 → Matrix K d d
  read : Fin 2 → Vec K d
  readBias : Vec K 2
  weight : Vec K 2
  bias : K

/-- Each token's belief, and the two tokens that it points to. -/
structure Input (K : Type) (n : Nat) where
  belief : Vec K n
  pointer : Fin n → Fin 2 → Fin n

variable {K : Type} {n d r : Nat}

section Rational
variable [OrderedField K]

/-- The task's domain: any wiring, and beliefs in range. -/
def Input.Valid (x : Input K n) : Prop := ∀ i, InRange (x.belief i)

/-- The belief that pointer `h` of token `i` points to. -/
def Input.pointed (x : Input K n) (i : Fin n) (h : Fin 2) : K := x.belief (x.pointer i h)

/-- What token `i` should output. -/
def Input.reference (x : Input K n) (i : Fin n) : K := updateBelief (x.pointed i 0) (x.pointed i 1)

/-- How far the clamp keeps a slot from 0 and 1. -/
def clampMargin : K := 1 / 1000000

/-- The nearest point of `[clampMargin, 1 - clampMargin]`. -/
def clamp (u : K) : K :=
  if u < clampMargin then clampMargin else if 1 - clampMargin < u then 1 - clampMargin else u

namespace Layer

/-- The embedding of token `i`. -/
def embed (L : Layer K n d r) (x : Input K n) (i : Fin n) : Vec K d := fun k =>
  x.belief i * L.belief k + L.position i k + L.pointer 0 (x.pointer i 0) k
    + L.pointer 1 (x.pointer i 1) k

/-- The scores that head `h` of token `i` gives to the tokens. There is no `1/√r` scale. -/
def score (L : Layer K n d r) (x : Input K n) (i : Fin n) (h : Fin 2) : Vec K n := fun j =>
  dot (mulVec (L.query h) (L.embed x i)) (mulVec (L.key h) (L.embed x j))

/-- The attention of each head of token `i`. -/
def attention (L : Layer K n d r) (normaliser : Normaliser K n) (x : Input K n) (i : Fin n) :
    Fin 2 → Vec K n := fun h => normaliser (L.score x i h)

/-- The residual stream of token `i`, once its heads have attended with the weights `a`. -/
def residual (L : Layer K n d r) (a : Fin 2 → Vec K n) (x : Input K n) (i : Fin n) : Vec K d :=
  fun k => L.embed x i k + ∑ h, mulVec (L.value h) (fun c => ∑ j, a h j * L.embed x j c) k

/-- The two values that the sigmoid unit reads from that stream, before the clamp. -/
def slot (L : Layer K n d r) (a : Fin 2 → Vec K n) (x : Input K n) (i : Fin n) : Vec K 2 :=
  fun s => dot (L.read s) (L.residual a x i) + L.readBias s

end Layer
end Rational

variable [ExpField K]

/-- The sigmoid unit, applied to the clamped slots `u`. -/
def Layer.readout (L : Layer K n d r) (u : Vec K 2) : K :=
  ffn (L.weight 0) (L.weight 1) L.bias (clamp (u 0)) (clamp (u 1))

/-- The output at token `i`. -/
def Layer.output (L : Layer K n d r) (normaliser : Normaliser K n) (x : Input K n) (i : Fin n) :
    K :=
  L.readout (L.slot (L.attention normaliser x i) x i)

end BPVerify
