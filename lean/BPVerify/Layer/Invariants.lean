import BPVerify.Layer.Defs

/-!
# What "the BP weights" are

The quantities that do not depend on the basis of the residual stream.
-/

namespace BPVerify

variable {K : Type} [OrderedField K] {n d r : Nat}

/-- Perfect routing: each head of token `i` attends to the token that it points to. -/
def Input.routing (x : Input K n) (i : Fin n) : Fin 2 → Vec K n :=
  fun h => single (x.pointer i h) 1

/-- Belief `on` at one token and `off` at all others. -/
def contrast (target : Fin n) (on off : K) : Vec K n := fun j => if j = target then on else off

namespace Layer

/-- On every input, head `h` scores the token that it points to strictly above all others. -/
def Routes (L : Layer K n d r) (h : Fin 2) : Prop :=
  ∀ (x : Input K n) i j, x.Valid → j ≠ x.pointer i h →
    L.score x i h j < L.score x i h (x.pointer i h)

/-- The coefficient, in slot `s`, of the belief that head `h` gathers. -/
def gain (L : Layer K n d r) (s h : Fin 2) : K := dot (L.read s) (mulVec (L.value h) L.belief)

/-- The coefficient, in slot `s`, of the token's own belief. -/
def selfGain (L : Layer K n d r) (s : Fin 2) : K := dot (L.read s) L.belief

/-- The part of slot `s` that no belief multiplies, given the attention and the wiring. -/
def offset (L : Layer K n d r) (a : Fin 2 → Vec K n) (wiring : Fin n → Fin 2 → Fin n) (i : Fin n)
    (s : Fin 2) : K :=
  L.slot a ⟨fun _ => 0, wiring⟩ i s

end Layer

end BPVerify
