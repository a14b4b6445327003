import BPVerify.Layer.Lemmas

/-! # Changes of the weights that leave the layer's function as it is -/

namespace BPVerify.Layer

variable {K : Type} {n d r : Nat}

section
variable [OrderedField K] (L : Layer K n d r)

/-- Write the residual stream in another basis: `T` takes it there, and `S` brings it back. -/
def changeBasis (T S : Matrix K d d) : Layer K n d r :=
  { L with
    belief := mulVec T L.belief
    position i := mulVec T (L.position i)
    pointer h i := mulVec T (L.pointer h i)
    query h := matMul (L.query h) S
    key h := matMul (L.key h) S
    value h := matMul T (matMul (L.value h) S)
    read s := vecMul (L.read s) S }

/-- Multiply each head's queries by `A` and its keys by `B`. -/
def changeHeadBasis (A B : Fin 2 → Matrix K r r) : Layer K n d r :=
  { L with query h := matMul (A h) (L.query h), key h := matMul (B h) (L.key h) }

/-- Read `1 - u` in place of slot `s`, and negate its weight. -/
def complement (s : Fin 2) : Layer K n d r :=
  { L with
    read t := if t = s then fun k => -1 * L.read t k else L.read t
    readBias t := if t = s then 1 - L.readBias t else L.readBias t
    weight t := if t = s then -L.weight t else L.weight t }

/-- Exchange the two heads. -/
def swapHeads : Layer K n d r :=
  { L with query h := L.query (1 - h), key h := L.key (1 - h), value h := L.value (1 - h) }

/-- Exchange the two slots. -/
def swapSlots : Layer K n d r :=
  { L with
    read s := L.read (1 - s)
    readBias s := L.readBias (1 - s)
    weight s := L.weight (1 - s) }

theorem embed_changeBasis (T S : Matrix K d d) (x : Input K n) (i : Fin n) :
    (L.changeBasis T S).embed x i = mulVec T (L.embed x i) := by
  funext k
  unfold embed
  simp only [changeBasis, mulVec, dot_add, dot_smul]

theorem slot_complement (s t : Fin 2) (a : Fin 2 → Vec K n) (x : Input K n) (i : Fin n) :
    (L.complement s).slot a x i t = if t = s then 1 - L.slot a x i t else L.slot a x i t := by
  show dot (if t = s then _ else _) (L.residual a x i) + (if t = s then _ else _) = _
  split
  · rw [slot, dot_comm, dot_smul, dot_comm]
    grind
  · rfl

end

variable [ExpField K] (L : Layer K n d r) (N : Normaliser K n) (x : Input K n) (i : Fin n)

/-- A change of basis of the residual stream leaves the output as it is. -/
theorem output_changeBasis {T S : Matrix K d d} (inverse : ∀ v, mulVec S (mulVec T v) = v) :
    (L.changeBasis T S).output N x i = L.output N x i := by
  have attention : (L.changeBasis T S).attention N x i = L.attention N x i := by
    unfold Layer.attention score
    simp only [embed_changeBasis]
    simp only [changeBasis, mulVec_matMul, inverse]
  refine congrArg L.readout (funext fun s => ?_)
  simp only [attention, slot_eq_sum, embed_changeBasis]
  simp only [changeBasis, ← dot_mulVec, mulVec_matMul, inverse]

/-- Q → AQ with K → BK, where AᵀB = 1, leaves the output as it is. -/
theorem output_changeHeadBasis {A B : Fin 2 → Matrix K r r}
    (dual : ∀ h u v, dot (mulVec (A h) u) (mulVec (B h) v) = dot u v) :
    (L.changeHeadBasis A B).output N x i = L.output N x i := by
  refine congrArg (fun a => L.readout (L.slot a x i)) (funext fun h => congrArg N ?_)
  funext j
  simp only [score, changeHeadBasis, mulVec_matMul, dual]
  rfl

/-- Reading 1 − u from a slot, with the opposite weight, leaves the output as it is. -/
theorem output_complement (s : Fin 2) : (L.complement s).output N x i = L.output N x i := by
  rw [output, show (L.complement s).attention N x i = L.attention N x i from rfl]
  simp only [output, readout, slot_complement, ffn]
  congr 1
  rcases fin_two s with rfl | rfl <;>
    simp [complement, clamp_one_sub, logit_one_sub (clamp_uncertain _)] <;> grind

/-- Exchanging the heads leaves the output as it is. -/
theorem output_swapHeads : L.swapHeads.output N x i = L.output N x i := by
  refine congrArg L.readout (funext fun s => ?_)
  simp only [slot_eq_sum, sum_fin_two]
  exact congrArg (_ + · + _) (Lean.Grind.Semiring.add_comm _ _)

/-- Exchanging the slots leaves the output as it is. -/
theorem output_swapSlots : L.swapSlots.output N x i = L.output N x i :=
  congrArg (fun z => sigmoid (z + L.bias)) (Lean.Grind.Semiring.add_comm _ _)

end BPVerify.Layer
