import BPVerify.Algebra.Term
import BPVerify.Layer.Defs

/-!
# Explicit weights for any number of tokens

The eight dimensions hold: the belief, two pointers, the index `j`, two scratch slots, `j²` and 1.
A head whose pointer is `p` gives token `j` the score `β (2 p j - j²) = β (p² - (j - p)²)`, and
writes the belief that it gathers into its own scratch slot.
-/

namespace BPVerify
namespace Construction

def beliefDim : Fin 8 := 0
def pointerDim (h : Fin 2) : Fin 8 := if h = 0 then 1 else 2
def indexDim : Fin 8 := 3
def scratchDim (h : Fin 2) : Fin 8 := if h = 0 then 4 else 5
def squareDim : Fin 8 := 6
def oneDim : Fin 8 := 7

/-- A token index. -/
def j : Term Empty := .var "j"

/-- The sharpness of the attention. -/
def beta : Term Empty := .var "beta"

/-- The weights as terms. Its one row of each embedding table stands for row `j`. -/
def terms : Layer (Term Empty) 1 8 2 where
  belief := single beliefDim 1
  position _ k := if k = indexDim then j else if k = squareDim then j * j else single oneDim 1 k
  pointer h _ := single (pointerDim h) j
  query h row := if row = 0 then single (pointerDim h) (2 * beta) else single oneDim (-beta)
  key _ row := if row = 0 then single indexDim 1 else single squareDim 1
  value h := crossProject beliefDim (scratchDim h)
  read s := single (scratchDim s) 1
  readBias _ := 0
  weight _ := 1
  bias := 0

end Construction

open Construction in
/-- The proven weights for `n` tokens and sharpness `β`: the values of `Construction.terms`. -/
def construction {K : Type} [OrderedField K] (n : Nat) (β : K) : Layer K n 8 2 where
  belief k := (terms.belief k).evalAt []
  position i k := (terms.position 0 k).evalAt [("j", (i.val : K))]
  pointer h i k := (terms.pointer h 0 k).evalAt [("j", (i.val : K))]
  query h row k := (terms.query h row k).evalAt [("beta", β)]
  key h row k := (terms.key h row k).evalAt []
  value h row k := (terms.value h row k).evalAt []
  read s k := (terms.read s k).evalAt []
  readBias s := (terms.readBias s).evalAt []
  weight s := (terms.weight s).evalAt []
  bias := terms.bias.evalAt []

/-- A bound on the error of `construction n β` under softmax, over the task's whole domain. -/
def softmaxError {K : Type} [ExpField K] (n β : K) : K := 10 * (n - 1) * exp (-β)

end BPVerify
