import BPVerify.Algebra.Expectation
import BPVerify.Belief.Defs

/-! # AND, OR and evidence pooling as factors, and their split into gates of two inputs -/

namespace BPVerify

variable {K : Type} [OrderedField K]

/-- A factor that ties a Boolean output to any number of Boolean inputs. Pooling requires all of
them to agree, so each input is separate evidence on the output. -/
inductive Gate where
  | and
  | or
  | pool

/-- The distribution of a Boolean that is true with probability `p`. -/
def coin (p : K) (outcome : Bool) : K := if outcome then p else 1 - p

namespace Gate

/-- Whether the gate allows this output with these inputs. -/
def allows : Gate → List Bool → Bool → Bool
  | .and, inputs, output => output == inputs.all id
  | .or, inputs, output => output == inputs.any id
  | .pool, inputs, output => inputs.all (· == output)

/-- The gate's factor table. -/
def table (g : Gate) (inputs : List Bool) (output : Bool) : K :=
  if g.allows inputs output then 1 else 0

/-- The probability that the gate allows `output`, given independent inputs with these beliefs. -/
def mass (g : Gate) (inputs : List K) (output : Bool) : K :=
  expectation [true, false] (inputs.map coin) (g.table · output)

/-- The normalised sum-product message that the gate sends to its output. -/
def message (g : Gate) (inputs : List K) : K :=
  g.mass inputs true / (g.mass inputs true + g.mass inputs false)

end Gate

/-- A tree of gates with any number of inputs each. Its leaves are numbered. -/
inductive Circuit where
  | leaf (i : Nat)
  | gate (g : Gate) (arity : Nat) (child : Fin arity → Circuit)

/-- A tree of gates with two inputs each. -/
inductive BinaryCircuit where
  | leaf (i : Nat)
  | gate (g : Gate) (left right : BinaryCircuit)

namespace BinaryCircuit

def depth : BinaryCircuit → Nat
  | leaf _ => 0
  | gate _ left right => max left.depth right.depth + 1

/-- The message that reaches the root, given those of the leaves. -/
def message (p : Nat → K) : BinaryCircuit → K
  | leaf i => p i
  | gate g left right => g.message [left.message p, right.message p]

/-- The product of all the gates' tables, summed over the variables between the gates. -/
def table (x : Nat → Bool) : BinaryCircuit → Bool → K
  | leaf i, output => if x i = output then 1 else 0
  | gate g left right, output => ∑ a ∈ [false, true], ∑ b ∈ [false, true],
    g.table [a, b] output * left.table x a * right.table x b

/-- Join up to `2 ^ levels` parts, in order, with two-input copies of `g`. -/
def join (g : Gate) : (levels : Nat) → List BinaryCircuit → BinaryCircuit
  | 0, parts => parts.headD (leaf 0)
  | levels + 1, parts =>
    if parts.length ≤ 2 ^ levels then join g levels parts
    else gate g (join g levels (parts.take (2 ^ levels))) (join g levels (parts.drop (2 ^ levels)))

end BinaryCircuit

/-- `⌈log₂ k⌉`. -/
def ceilLog2 (k : Nat) : Nat := if k ≤ 1 then 0 else (k - 1).log2 + 1

namespace Circuit

/-- The message that reaches the root, given those of the leaves. -/
def message (p : Nat → K) : Circuit → K
  | leaf i => p i
  | gate g arity child => g.message ((List.finRange arity).map fun j => (child j).message p)

/-- Every gate has between 1 and `k` inputs, and the depth is at most `d`. -/
inductive Within (k : Nat) : (d : Nat) → Circuit → Prop
  | leaf {d i : Nat} : Within k d (leaf i)
  | gate {d arity : Nat} {g : Gate} {child : Fin arity → Circuit} :
    0 < arity → arity ≤ k → (∀ j, Within k d (child j)) → Within k (d + 1) (gate g arity child)

/-- Replace each gate by a balanced tree of two-input gates. -/
def binarise : Circuit → BinaryCircuit
  | leaf i => .leaf i
  | gate g arity child =>
    .join g (ceilLog2 arity) ((List.finRange arity).map fun j => (child j).binarise)

end Circuit

/-- The gate `g` on the leaves `0, …, k - 1`, as two-input gates. -/
def Gate.binarise (g : Gate) (k : Nat) : BinaryCircuit :=
  .join g (ceilLog2 k) ((List.range k).map .leaf)

end BPVerify
