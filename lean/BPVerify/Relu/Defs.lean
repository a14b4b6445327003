import BPVerify.Algebra.Field

/-! # The functions that ReLU networks compute -/

namespace BPVerify

variable {K : Type} [OrderedField K]

def relu (x : K) : K := if 0 ≤ x then x else 0

/-- `f` is built from its two inputs by affine maps and `relu`, at any width and depth. -/
inductive IsReluNetwork : (f : K → K → K) → Prop
  | affine (u v c : K) : IsReluNetwork fun a b => u * a + v * b + c
  | combine (u v : K) {f g : K → K → K} :
    IsReluNetwork f → IsReluNetwork g → IsReluNetwork fun a b => u * f a b + v * g a b
  | relu {f : K → K → K} : IsReluNetwork f → IsReluNetwork fun a b => relu (f a b)

end BPVerify
