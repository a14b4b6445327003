import BPVerify.Algebra.Expectation
import BPVerify.Attention.Defs

/-! # Quantum states, the Born rule, and repeated measurement -/

namespace BPVerify.Born

/-- A complex number. -/
@[ext] structure Amplitude (K : Type) where
  re : K
  im : K

section
variable {K : Type} [OrderedField K] {n : Nat}

namespace Amplitude

/-- A real number as a complex one. -/
def ofReal (x : K) : Amplitude K := ⟨x, 0⟩

/-- The complex product. -/
def mul (a b : Amplitude K) : Amplitude K :=
  ⟨a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re⟩

/-- The complex conjugate. -/
def conj (a : Amplitude K) : Amplitude K := ⟨a.re, -a.im⟩

/-- The squared modulus. -/
def normSq (a : Amplitude K) : K := a.re * a.re + a.im * a.im

/-- The sum of `n` complex numbers. -/
def total (f : Vec (Amplitude K) n) : Amplitude K := ⟨∑ i, (f i).re, ∑ i, (f i).im⟩

/-- `u` lies on the unit circle: it is e^(iθ) for some θ. -/
def IsPhase (u : Amplitude K) : Prop := u.normSq = 1

end Amplitude

/-- A vector of amplitudes, one for each outcome. -/
abbrev State (K : Type) (n : Nat) := Vec (Amplitude K) n

/-- The Born rule: outcome `i` has probability |ψᵢ|². -/
def born (ψ : State K n) : Vec K n := fun i => (ψ i).normSq

/-- The density matrix |ψ⟩⟨ψ|. -/
def density (ψ : State K n) : Matrix (Amplitude K) n n := fun i j => (ψ i).mul (ψ j).conj

/-- The projector |k⟩⟨k|. -/
def projector (k : Fin n) : Matrix (Amplitude K) n n :=
  fun i j => .ofReal (if i = k ∧ j = k then 1 else 0)

/-- Tr(A B). -/
def traceMul (A B : Matrix (Amplitude K) n n) : Amplitude K :=
  .total fun i => .total fun j => (A i j).mul (B j i)

/-- The share of `shots` draws that gave outcome `j`. -/
def frequency (shots : Nat) (draws : List (Fin n)) : Vec K n :=
  fun j => (∑ i ∈ draws, if i = j then 1 else 0) / shots

/-- The variance of the frequency of an outcome with probability `p`. -/
def shotVariance (p shots : K) : K := p * (1 - p) / shots

/-- An outcome's estimate after `extra` imagined counts are added to each of the outcomes. -/
def smoothed (count shots outcomes extra : K) : K := (count + extra) / (shots + outcomes * extra)

/-- Scores divided by a temperature. -/
def tempered (T : K) (score : Vec K n) : Vec K n := fun j => score j / T

/-- How far softmax can be from uniform, when no two scores differ by more than `spread`. -/
def hotBound (spread T : K) : K := spread / T

end

variable {K : Type} [ExpField K] {n : Nat}

/-- The weight that softmax can give to the others, when one score leads by `gap`. -/
def coldBound (outcomes gap T : K) : K := (outcomes - 1) * exp (-(gap / T))

/-- The square root of a number that is not negative. -/
def sqrt (x : K) : K := if 0 < x then exp (log x / 2) else 0

/-- The state with amplitudes √pᵢ, each turned by its own phase. -/
def encode (p : Vec K n) (phase : State K n) : State K n :=
  fun i => (phase i).mul (.ofReal (sqrt (p i)))

/-- A vector divided by its norm. -/
def normalise (ψ : State K n) : State K n :=
  fun i => (ψ i).mul (.ofReal (1 / sqrt (∑ j, born ψ j)))

/-- A pair, as a vector. -/
def pair {α : Type} (a b : α) : Vec α 2 := fun i => if i = 0 then a else b

/-- The Hadamard gate. -/
def hadamard (ψ : State K 2) : State K 2 := fun i =>
  (pair (⟨(ψ 0).re + (ψ 1).re, (ψ 0).im + (ψ 1).im⟩ : Amplitude K)
    ⟨(ψ 0).re - (ψ 1).re, (ψ 0).im - (ψ 1).im⟩ i).mul (.ofReal (sqrt (1 / 2)))

end BPVerify.Born
