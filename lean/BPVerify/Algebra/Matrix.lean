import BPVerify.Algebra.Sum

/-! # Vectors and matrices, as functions of their indices -/

namespace BPVerify

/-- A vector with `d` entries. -/
abbrev Vec (α : Type) (d : Nat) := Fin d → α

/-- A matrix with `r` rows and `d` columns. -/
abbrev Matrix (α : Type) (r d : Nat) := Fin r → Fin d → α

section Sparse
variable {α : Type} [OfNat α 0] [OfNat α 1] {d : Nat}

/-- The vector with `value` at index `k` and zero elsewhere. -/
def single (k : Fin d) (value : α) : Vec α d := fun i => if i = k then value else 0

/-- The matrix that writes dimension `source` into dimension `target`, and zero elsewhere. -/
def crossProject (source target : Fin d) : Matrix α d d :=
  fun row => if row = target then single source 1 else fun _ => 0

/-- The matrix that keeps dimension `k` alone. -/
def projectDim (k : Fin d) : Matrix α d d := crossProject k k

end Sparse

variable {K : Type} [OrderedField K] {n r d : Nat}

/-- The inner product. -/
def dot (u v : Vec K d) : K := ∑ k, u k * v k

/-- A matrix times a column vector. -/
def mulVec (M : Matrix K r d) (v : Vec K d) : Vec K r := fun row => dot (M row) v

theorem dot_comm (u v : Vec K d) : dot u v = dot v u := sum_congr fun _ _ => mul_comm _ _

@[simp] theorem single_dot (k : Fin d) (c : K) (v : Vec K d) : dot (single k c) v = c * v k := by
  rw [← sum_ite_eq k fun i => c * v i]
  exact sum_congr fun i _ => by simp only [single]; split <;> simp

@[simp] theorem zero_dot (v : Vec K d) : dot (fun _ => 0) v = 0 := by simp [dot]

theorem dot_add (u v w : Vec K d) : dot u (fun k => v k + w k) = dot u v + dot u w := by
  simp only [dot, Lean.Grind.Semiring.left_distrib, sum_add]

theorem add_dot (u v w : Vec K d) : dot (fun k => u k + v k) w = dot u w + dot v w := by
  rw [dot_comm, dot_add, dot_comm w, dot_comm w]

theorem dot_smul (c : K) (u v : Vec K d) : dot u (fun k => c * v k) = c * dot u v := by
  rw [dot, dot, mul_sum]
  exact sum_congr (by grind)

theorem dot_sum (u : Vec K d) (v : Fin n → Vec K d) :
    dot u (fun k => ∑ j, v j k) = ∑ j, dot u (v j) := by
  simp only [dot, mul_sum]
  exact sum_comm _ _

/-- The row vector `u` times a matrix. -/
def vecMul (u : Vec K r) (M : Matrix K r d) : Vec K d := fun k => ∑ row, u row * M row k

theorem dot_mulVec (u : Vec K r) (M : Matrix K r d) (v : Vec K d) :
    dot u (mulVec M v) = dot (vecMul u M) v := by
  simp only [dot, mulVec, vecMul, mul_sum, sum_mul, mul_assoc]
  exact sum_comm _ _

/-- The product of two matrices. -/
def matMul (A : Matrix K n r) (B : Matrix K r d) : Matrix K n d := fun row => vecMul (A row) B

theorem mulVec_matMul (A : Matrix K n r) (B : Matrix K r d) (v : Vec K d) :
    mulVec (matMul A B) v = mulVec A (mulVec B v) := funext fun row => (dot_mulVec (A row) B v).symm

/-- crossProject(s, t) applied to a vector v has v[s] in dimension t and zero elsewhere. -/
theorem mulVec_crossProject (source target : Fin d) (v : Vec K d) :
    mulVec (crossProject source target) v = single target (v source) := by
  funext row
  by_cases h : row = target <;> simp [mulVec, crossProject, h] <;> simp [single, h]

end BPVerify
