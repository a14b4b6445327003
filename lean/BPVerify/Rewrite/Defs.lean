import BPVerify.Stack.Tokens

/-!
# Rewriting a binary factor graph so that each message reads at most two others

A node with `k` neighbours becomes a balanced tree of `k - 2` cells, or one, numbered as a heap: the
children of position `i` are `2 i` and `2 i + 1`. Its first neighbour meets the root, and the others
take the positions after the cells.

* A variable's cells are copies of it, linked by factors that require equality.
* A factor of one or two variables stays as it is.
* A wider factor's cells are factors over three new wires. The root holds its table, and the others
  combine two inputs. Relays, which require equality, join the wires to the variables' copies.
-/

namespace BPVerify

/-- How a wide factor combines its inputs. State 1 is true. -/
inductive Connective where
  | and
  | or
  | xor

namespace Connective

/-- The connective on two inputs. -/
def apply : Connective → Nat → Nat → Nat
  | .and, r, s => if r = 1 ∧ s = 1 then 1 else 0
  | .or, r, s => if r = 1 ∨ s = 1 then 1 else 0
  | .xor, r, s => if r = 1 ↔ s = 1 then 0 else 1

/-- The input that changes nothing. -/
def unit : Connective → Nat
  | .and => 1
  | .or | .xor => 0

/-- The connective on any number of inputs. -/
def fold (c : Connective) (inputs : List Nat) : Nat := inputs.foldr c.apply c.unit

/-- The table of a gate: the first variable is the connective of the others. -/
def table {K : Type} [OrderedField K] (c : Connective) (row : List Nat) : K :=
  if row.headD 0 = c.fold row.tail then 1 else 0

end Connective

namespace Rewrite

/-- The number of cells of a node with `k` neighbours. -/
def cells (k : Nat) : Nat := max 1 (k - 2)

/-- The position of its `j`-th neighbour. -/
def position (k j : Nat) : Nat := if j = 0 then 1 else cells k + j

/-- The cell above a position. The root is above its own. -/
def above (i : Nat) : Nat := max 1 (i / 2)

/-- A variable of the rewritten graph. -/
inductive Wire (V F : Nat) where
  | copy (v : Fin V) (i : Nat)
  | inner (a : Fin F) (i : Nat)
  deriving DecidableEq

/-- A factor of the rewritten graph. -/
inductive Piece (V F : Nat) where
  | cell (a : Fin F) (i : Nat)
  | link (v : Fin V) (i : Nat)
  | relay (a : Fin F) (v : Fin V)

variable {K : Type} {V F : Nat} (G : FactorGraph K V F)

def arity (a : Fin F) : Nat := (G.scope a).length

def degree (v : Fin V) : Nat := (G.factorsOf v).length

/-- The position of factor `a` among the copies of `v`. -/
def plug (a : Fin F) (v : Fin V) : Nat := position (degree G v) ((G.factorsOf v).idxOf a)

/-- The position of variable `v` among the wires of `a`. -/
def pin (a : Fin F) (v : Fin V) : Nat := position (arity G a) ((G.scope a).idxOf v)

/-- All copies, and then the wires of the factors that have three or more variables. -/
def wires : List (Wire V F) :=
  ((List.finRange V).flatMap fun v => (List.range' 1 (cells (degree G v))).map (.copy v)) ++
  (List.finRange F).flatMap fun a =>
    (List.range' 1 (if arity G a < 3 then 0 else 2 * cells (arity G a) + 1)).map (.inner a)

/-- The factors whose entries are 0 or 1: the cells below the roots, the links and the relays. -/
def constraints : List (Piece V F) :=
  ((List.finRange F).flatMap fun a => (List.range' 2 (cells (arity G a) - 1)).map (.cell a)) ++
  (((List.finRange V).flatMap fun v => (List.range' 2 (cells (degree G v) - 1)).map (.link v)) ++
  (List.finRange F).flatMap fun a => (if arity G a < 3 then [] else G.scope a).map (.relay a))

/-- The root cell of each factor, and then the constraints. -/
def pieces : List (Piece V F) := (List.finRange F).map (.cell · 1) ++ constraints G

def scope : Piece V F → List (Wire V F)
  | .cell a i =>
    if arity G a < 3 then (G.scope a).map fun v => .copy v (above (plug G a v))
    else [.inner a i, .inner a (2 * i), .inner a (2 * i + 1)]
  | .link v i => [.copy v (i / 2), .copy v i]
  | .relay a v => [.copy v (above (plug G a v)), .inner a (pin G a v)]

/-- A root keeps its factor's table, with all inputs after the first two at the unit. -/
def table [OrderedField K] (connective : Fin F → Connective) : Piece V F → List Nat → K
  | .cell a i, row =>
    if i = 1 then G.table a (row ++ List.replicate (arity G a - 3) (connective a).unit)
    else (connective a).table row
  | .link .., row | .relay .., row => if row.getD 0 0 = row.getD 1 0 then 1 else 0

end Rewrite

namespace FactorGraph

variable {K : Type} {V F : Nat} (G : FactorGraph K V F)

/-- The graphs that can be rewritten. Variables are binary, of any degree. A table of up to three
variables is arbitrary. A wider one depends only on its first variable and on the AND, OR or parity
of the others, as those gates do, with or without noise or negation of their output. -/
structure Splits (connective : Fin F → Connective) : Prop where
  binary : ∀ v, G.states v = 2
  folds : ∀ a, 4 ≤ (G.scope a).length → ∃ top : Nat → Nat → K, ∀ first inputs,
    (first :: inputs).length = (G.scope a).length → (∀ s ∈ first :: inputs, s < 2) →
      G.table a (first :: inputs) = top first ((connective a).fold inputs)

/-- The graph with every entry below `δ`, zeros included, raised to `δ`. -/
def floor [OrderedField K] (δ : K) : FactorGraph K V F :=
  { G with table := fun a row => if G.table a row < δ then δ else G.table a row }

end FactorGraph

/-- How far a floor `δ` can move a marginal, given the number of joint assignments. -/
def floorError {K : Type} [OrderedField K] (δ assignments partition : K) : K :=
  δ * assignments / partition

end BPVerify
