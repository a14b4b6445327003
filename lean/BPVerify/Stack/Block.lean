import BPVerify.Attention.Defs

/-!
# An ordinary transformer block, and a stack of them

Attention heads with query, key, value and output matrices add to a residual stream. Then so does
an MLP with two hidden layers, whose one activation is softplus. Every token sees every token.
-/

namespace BPVerify

/-- A linear layer with a bias, from `inputs` numbers to `outputs`. -/
structure Dense (α : Type) (outputs inputs : Nat) where
  weight : Matrix α outputs inputs
  bias : Vec α outputs

/-- The weights of a block of width `d`, with `H` heads of rank `r`, and hidden layers of `m₁` and
`m₂` units. -/
structure Block (α : Type) (d H r m₁ m₂ : Nat) where
  query : Fin H → Matrix α r d
  key : Fin H → Matrix α r d
  value : Fin H → Matrix α r d
  output : Fin H → Matrix α d r
  first : Dense α m₁ d
  second : Dense α m₂ m₁
  third : Dense α d m₂

variable {α K : Type} {n d H r m₁ m₂ : Nat}

/-- Apply `f` to every weight. -/
def Dense.map (f : α → K) (L : Dense α r d) : Dense K r d :=
  ⟨fun i k => f (L.weight i k), fun i => f (L.bias i)⟩

/-- Apply `f` to every weight. -/
def Block.map (f : α → K) (B : Block α d H r m₁ m₂) : Block K d H r m₁ m₂ where
  query h i k := f (B.query h i k)
  key h i k := f (B.key h i k)
  value h i k := f (B.value h i k)
  output h i k := f (B.output h i k)
  first := B.first.map f
  second := B.second.map f
  third := B.third.map f

variable [ExpField K]

/-- The activation. -/
def softplus (x : K) : K := log (1 + exp x)

/-- The weights times `x`, plus the bias. -/
def Dense.apply (L : Dense K r d) (x : Vec K d) : Vec K r := fun i => mulVec L.weight x i + L.bias i

namespace Block

variable (B : Block K d H r m₁ m₂) (N : Normaliser K n)

/-- The scores that head `h` of token `i` gives to all tokens. -/
def score (X : Fin n → Vec K d) (h : Fin H) (i : Fin n) : Vec K n :=
  fun j => dot (mulVec (B.query h) (X i)) (mulVec (B.key h) (X j))

/-- The average of the values that head `h` of token `i` attends to. -/
def head (X : Fin n → Vec K d) (h : Fin H) (i : Fin n) : Vec K r :=
  fun c => dot (N (B.score X h i)) fun j => mulVec (B.value h) (X j) c

/-- The residual stream after attention. -/
def attend (X : Fin n → Vec K d) : Fin n → Vec K d :=
  fun i k => X i k + ∑ h, mulVec (B.output h) (B.head N X h i) k

/-- The MLP, on one token. -/
def mlp (x : Vec K d) : Vec K d :=
  B.third.apply fun j => softplus (B.second.apply (fun i => softplus (B.first.apply x i)) j)

/-- One token's residual stream after the MLP. -/
def feedForward (x : Vec K d) : Vec K d := fun k => x k + B.mlp x k

/-- The whole block. -/
def apply (X : Fin n → Vec K d) : Fin n → Vec K d := fun i => B.feedForward (B.attend N X i)

/-- A transformer: the blocks, one after the other. -/
def stack (N : Normaliser K n) (blocks : List (Block K d H r m₁ m₂)) (X : Fin n → Vec K d) :
    Fin n → Vec K d := blocks.foldl (fun X B => B.apply N X) X

end Block
end BPVerify
