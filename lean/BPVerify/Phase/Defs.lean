import BPVerify.Born.Defs

/-! # Attention over complex vectors, with any rule for its weights -/

namespace BPVerify.Phase

open Born

variable {K : Type} [ExpField K] {n d : Nat}

/-- A complex vector for each of `n` tokens. -/
abbrev Tokens (K : Type) (n d : Nat) := Vec (State K d) n

/-- The sum of two vectors. -/
def add (x y : State K d) : State K d := fun k => ⟨(x k).re + (y k).re, (x k).im + (y k).im⟩

/-- The difference of two vectors. -/
def sub (x y : State K d) : State K d := fun k => ⟨(x k).re - (y k).re, (x k).im - (y k).im⟩

/-- A vector times a real number. -/
def smul (c : K) (x : State K d) : State K d := fun k => ⟨c * (x k).re, c * (x k).im⟩

/-- A vector times a complex number. -/
def turn (u : Amplitude K) (x : State K d) : State K d := fun k => u.mul (x k)

/-- The sum of `n` vectors. -/
def total (x : Tokens K n d) : State K d := fun k => .total fun j => x j k

/-- A complex matrix times a vector, with no bias. -/
def project (W : Matrix (Amplitude K) d d) (x : State K d) : State K d :=
  fun row => .total fun k => (W row k).mul (x k)

/-- Re⟨x, y⟩. -/
def overlap (x y : State K d) : K := ∑ k, ((x k).re * (y k).re + (x k).im * (y k).im)

/-- The Euclidean norm. -/
def norm (x : State K d) : K := sqrt (overlap x x)

/-- One head. Each position has its own query and key matrix, which covers RoPE. `value` is the
product of the output and the value matrix. The article takes `scale` = √d. -/
structure Head (K : Type) (n d : Nat) where
  query : Fin n → Matrix (Amplitude K) d d
  key : Fin n → Matrix (Amplitude K) d d
  value : Matrix (Amplitude K) d d
  scale : K
  bias : K

/-- What the gate sees for query `i` and key `j`: scale·Re⟨q, k⟩ + bias, for unit q and k. -/
def score (h : Head K n d) (x : Tokens K n d) (i j : Fin n) : K :=
  h.scale * overlap (normalise (project (h.query i) (x i))) (normalise (project (h.key j) (x j)))
    + h.bias

/-- The weights that a gate gives, one score at a time. -/
def gated (f : K → K) : Normaliser K n := fun s j => f (s j)

/-- C4: a weight depends on its own score alone. -/
def Independent (w : Normaliser K n) : Prop := ∀ s t j, s j = t j → w s j = w t j

/-- What token `j` adds to the output at token `i`. The weights are real, which is C1. -/
def contribution (w : Normaliser K n) (h : Head K n d) (x : Tokens K n d) (i j : Fin n) :
    State K d := smul (w (score h x i) j) (project h.value (x j))

/-- Attention with the weights `w`. -/
def attend (w : Normaliser K n) (h : Head K n d) (x : Tokens K n d) : Tokens K n d :=
  fun i => total (contribution w h x i)

/-- Attention, added to its input. -/
def layer (w : Normaliser K n) (h : Head K n d) (x : Tokens K n d) : Tokens K n d :=
  fun i => add (x i) (attend w h x i)

/-- Layers, first to last. -/
def stack (w : Normaliser K n) : List (Head K n d) → Tokens K n d → Tokens K n d
  | [], x => x
  | h :: rest, x => stack w rest (layer w h x)

/-- No token of `x` is further than `ε` from its place in `y`. -/
def Within (ε : K) (x y : Tokens K n d) : Prop := ∀ j, norm (sub (x j) (y j)) ≤ ε

/-- The constants of the bound on noise. -/
structure Limits (K : Type) where
  /-- Bounds the gate on the operating range. -/
  ceiling : K
  /-- The gate's Lipschitz constant there. -/
  slope : K
  /-- The heads' scale. -/
  scale : K
  /-- Bounds the operator norm of every matrix. -/
  gain : K
  /-- Bounds the norm of every value. -/
  values : K
  /-- No query or key is shorter than this. -/
  floor : K

/-- The factor by which one layer can multiply a disturbance. -/
def Limits.growth (c : Limits K) (n : Nat) : K :=
  1 + n * c.gain * (c.ceiling + 2 * c.scale * c.slope * c.values / c.floor)

/-- The constants have the signs that their meanings ask for. -/
structure Limits.Valid (c : Limits K) : Prop where
  ceiling : 0 ≤ c.ceiling
  slope : 0 ≤ c.slope
  scale : 0 ≤ c.scale
  gain : 0 ≤ c.gain
  values : 0 ≤ c.values
  floor : 0 < c.floor

/-- The gate `f`, on the scores that the head can reach, and the head keep to the limits. -/
structure Tame (c : Limits K) (f : K → K) (h : Head K n d) : Prop where
  scale : h.scale = c.scale
  bounded : ∀ s, |s - h.bias| ≤ c.scale → |f s| ≤ c.ceiling
  lipschitz : ∀ s t, |s - h.bias| ≤ c.scale → |t - h.bias| ≤ c.scale →
    |f s - f t| ≤ c.slope * |s - t|
  query : ∀ i z, norm (project (h.query i) z) ≤ c.gain * norm z
  key : ∀ j z, norm (project (h.key j) z) ≤ c.gain * norm z
  value : ∀ z, norm (project h.value z) ≤ c.gain * norm z

/-- On the input `x`, values are bounded, and queries and keys stay away from zero. -/
structure Regular (c : Limits K) (h : Head K n d) (x : Tokens K n d) : Prop where
  query : ∀ i, c.floor ≤ norm (project (h.query i) (x i))
  key : ∀ j, c.floor ≤ norm (project (h.key j) (x j))
  value : ∀ j, norm (project h.value (x j)) ≤ c.values

/-- Each layer's input is `Regular` for that layer. -/
def RegularAlong (c : Limits K) (f : K → K) : List (Head K n d) → Tokens K n d → Prop
  | [], _ => True
  | h :: rest, x => Regular c h x ∧ RegularAlong c f rest (layer (gated f) h x)

/-- The cubic gate. -/
def cubic (s : K) : K := s + s * s * s / 6

end BPVerify.Phase
