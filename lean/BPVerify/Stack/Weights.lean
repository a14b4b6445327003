import BPVerify.Algebra.Term
import BPVerify.Stack.Block

/-!
# Explicit weights for one round of message passing, and the layout of a token

The weights depend on the sharpness `β` alone. A token stands for one message, in log-odds. Each of
its two heads fetches one other token's message, `x` or `y`, by its index. Indices are written in
three digits, of which the first is unbounded, and a head that wants `p` gives token `j` the score
`β Σ (2 pᵢ jᵢ - jᵢ²)`. The MLP then writes the new message, from the logs `g` and `h` of two tables:

    log (Σᵣ e^(g r 1 + r (x + y)) / Σᵣ e^(g r 0 + r (x + y)))
      + log (Σᵣₛ e^(h r s 1 + r x + s y) / Σᵣₛ e^(h r s 0 + r x + s y))

It also writes `x + y`, and clears the two slots. Since `u = softplus u - softplus (-u)`, a pair of
units carries any linear quantity through a layer.
-/

namespace BPVerify

section Sparse
variable {α : Type} [OfNat α 0] {r d : Nat}

/-- The vector with the listed entries, and then zeros. -/
def vecOfList (entries : List α) : Vec α d := fun k => entries.getD k 0

/-- The matrix whose rows list their non-zero entries, each after its column. -/
def sparse (rows : List (List (Nat × α))) : Matrix α r d :=
  fun i k => ((rows.getD i []).lookup k.val).getD 0

end Sparse

namespace Stack

/-- What a token is told: the digits of its index and of its two sources', and its log tables. The
last argument of a table is the state of the variable that the message goes to. -/
structure Fields (α : Type) where
  index : Fin 3 → α
  source : Fin 2 → Fin 3 → α
  pair : Nat → Nat → α
  triple : Nat → Nat → Nat → α

/-- The 24 dimensions of a token. A block changes only the first four. -/
def layout {α : Type} [Add α] [Sub α] [Mul α] [OfNat α 1] (t : Fields α)
    (message pooled x y : α) : List α :=
  let g := t.pair
  let h := t.triple
  [ /- 0 -/ message, pooled, x, y,
    /- 4 -/ g 1 1 - g 0 0 + (h 0 0 1 - h 0 0 0), g 0 1 - g 1 1, g 1 0 - g 0 0,
    /- 7 -/ h 0 1 0 - h 0 0 0, h 1 1 0 - h 1 0 0, h 0 1 1 - h 0 0 1, h 1 1 1 - h 1 0 1,
    /- 11 -/ h 1 0 0 - h 0 0 0, h 1 0 1 - h 0 0 1,
    /- 13 -/ 1, t.index 0, t.index 1, t.index 2,
    /- 17 -/ t.index 0 * t.index 0 + t.index 1 * t.index 1 + t.index 2 * t.index 2,
    /- 18 -/ t.source 0 0, t.source 0 1, t.source 0 2,
    /- 21 -/ t.source 1 0, t.source 1 1, t.source 1 2 ]

/-- The dimension that holds a token's message. -/
def messageDim : Fin 24 := 0

/-- The dimension that holds the sum of the two messages that it last fetched. -/
def pooledDim : Fin 24 := 1

/-- The base in which indices are written. It keeps the scores small, and so exact in float32. -/
def base : Nat := 32

/-- The digits of an index. The first takes whatever is left, so every index has its own. -/
def digit (j : Nat) (c : Fin 3) : Nat :=
  if c = 0 then j / base / base else if c = 1 then j / base % base else j % base

/-- The rows of a matrix of terms. -/
abbrev Rows := List (List (Nat × Term Empty))

/-- The sharpness of the attention. -/
def beta : Term Empty := .var "beta"

def queryRows (h : Fin 2) : Rows :=
  let source := if h = 0 then 18 else 21
  [[(source, 2 * beta)], [(source + 1, 2 * beta)], [(source + 2, 2 * beta)], [(13, -beta)]]

def keyRows : Rows := [[(14, 1)], [(15, 1)], [(16, 1)], [(17, 1)]]

def valueRows : Rows := [[(0, 1)]]

def outputRows (h : Fin 2) : Rows := if h = 0 then [[], [], [(0, 1)]] else [[], [], [], [(0, 1)]]

/-- Two units that carry a linear quantity through the activation. -/
def carry (row : List (Nat × Term Empty)) : Rows := [row, row.map fun (k, c) => (k, -c)]

def firstRows : Rows :=
  /- 0: the pairwise table -/ [[(2, -1), (3, -1), (5, 1)], [(2, 1), (3, 1), (6, 1)]] ++
  /- 2: the sums over `y` -/
    [[(3, 1), (7, 1)], [(3, 1), (8, 1)], [(3, 1), (9, 1)], [(3, 1), (10, 1)]] ++
  /- 6: for the sums over `x` -/ carry [(2, 1), (11, 1)] ++ carry [(2, 1), (12, 1)] ++
  /- 10: the linear part of the change of message -/ carry [(2, 1), (3, 1), (4, 1), (0, -1)] ++
  /- 12: the change of the pooled sum -/ carry [(2, 1), (3, 1), (1, -1)] ++
  /- 14: the slots -/ carry [(2, 1)] ++ carry [(3, 1)]

def secondRows : Rows :=
  /- 0: the sums over `x` -/
    [[(6, 1), (7, -1), (3, 1), (2, -1)], [(8, 1), (9, -1), (5, 1), (4, -1)]] ++
  /- 2: the rest of the change -/ carry [(10, 1), (11, -1), (0, 1), (1, -1), (4, 1), (2, -1)] ++
  /- 4 -/ carry [(12, 1), (13, -1)] ++ carry [(14, 1), (15, -1)] ++ carry [(16, 1), (17, -1)]

def thirdRows : Rows :=
  [[(2, 1), (3, -1), (1, 1), (0, -1)], [(4, 1), (5, -1)], [(6, -1), (7, 1)], [(8, -1), (9, 1)]]

/-- The weights as terms. -/
def terms : Block (Term Empty) 24 2 4 18 10 where
  query h := sparse (queryRows h)
  key _ := sparse keyRows
  value _ := sparse valueRows
  output h := sparse (outputRows h)
  first := ⟨sparse firstRows, fun _ => 0⟩
  second := ⟨sparse secondRows, fun _ => 0⟩
  third := ⟨sparse thirdRows, fun _ => 0⟩

variable {K : Type} [ExpField K] {n : Nat}

/-- The proven weights at sharpness `β`: the values of `terms`. -/
def weights (β : K) : Block K 24 2 4 18 10 := terms.map (·.evalAt [("beta", β)])

/-- What one of `n` tokens does: whose messages it fetches, and the logs of its two tables. -/
structure Instruction (K : Type) (n : Nat) where
  source : Fin 2 → Fin n
  pair : Nat → Nat → K
  triple : Nat → Nat → Nat → K

/-- The fields of token `j`. -/
def Instruction.fields (I : Instruction K n) (j : Nat) : Fields K :=
  ⟨fun c => (digit j c : Nat), fun h c => (digit (I.source h) c : Nat), I.pair, I.triple⟩

/-- The tokens of a program, holding the given messages and pooled sums. -/
def embed (program : Fin n → Instruction K n) (message pooled : Vec K n) : Fin n → Vec K 24 :=
  fun j => vecOfList (layout ((program j).fields j) (message j) (pooled j) 0 0)

end Stack
end BPVerify
