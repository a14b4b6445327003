import BPVerify.Layer.Defs

/-!
# A checkpoint's exact weights

Floating-point numbers are whole multiples of a power of two, so a checkpoint is a set of integer
tensors over one common `scale`. This file is all that a certificate's statement adds to the layer.
-/

namespace BPVerify.Certificate

/-- Item `k` of a list, or zero or the empty list past its end. -/
def item {α : Type} [Inhabited α] (l : List α) (k : Nat) : α := l.getD k default

/-- The tensors of a layer with `n` tokens, width `d` and rank `r`, each times `scale`. -/
structure Weights (n d r : Nat) where
  scale : Nat
  /-- The belief's vector, then `n` each for the positions and for the two pointers. -/
  embed : List (List Int)
  query : List (List (List Int))
  key : List (List (List Int))
  value : List (List (List Int))
  read : List (List Int)
  readBias : List Int
  weight : List Int
  bias : Int

/-- The layer that has these weights. -/
def Weights.layer {n d r : Nat} (W : Weights n d r) (K : Type) [OrderedField K] : Layer K n d r :=
  let vector {m : Nat} (l : List Int) : Vec K m := fun k => ((item l k : Int) : K) / W.scale
  { belief := vector (item W.embed 0)
    position := fun j => vector (item W.embed (1 + j))
    pointer := fun h j => vector (item W.embed (1 + (h + 1) * n + j))
    query := fun h row => vector (item (item W.query h) row)
    key := fun h row => vector (item (item W.key h) row)
    value := fun h row => vector (item (item W.value h) row)
    read := fun s => vector (item W.read s)
    readBias := vector W.readBias
    weight := vector W.weight
    bias := (W.bias : K) / W.scale }

/-- `ints![1, -2]` is the list `[1, -2]` of integers, in a form that elaborates quickly. -/
scoped syntax "ints![" ("-"? num),* "]" : term

macro_rules
  | `(ints![$[$[-%$signs]? $numbers],*]) => do
    let entries ← (signs.zip numbers).mapM fun (sign, number) =>
      if sign.isSome then `(Int.negOfNat (nat_lit $number)) else `(Int.ofNat (nat_lit $number))
    let list : Lean.Term ← entries.foldrM (fun entry rest => `(@List.cons Int $entry $rest))
      (← `(@List.nil Int))
    return list

end BPVerify.Certificate
