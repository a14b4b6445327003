import BPVerify.Export.Json
import BPVerify.Theorems.Rewrite

/-! # The export of the stack's weights and tokens, and of the error recursion -/

namespace BPVerify

open Lean

variable {K : Type} [ExpField K] {V F : Nat}

namespace Formula

open Term (var)

protected def softplus : Formula := ⟨["x"], .apply .log (1 + .apply .exp (var "x"))⟩

theorem eval_softplus (x : K) : Formula.softplus.eval [x] = softplus x := by rfl

protected def errorStep : Formula :=
  ⟨["eps", "kappa", "incoming"], var "eps" + var "kappa" * var "incoming"⟩

theorem eval_errorStep (G : FactorGraph K V F) (ε κ : Nat → PerEdge K V F) (t a v) :
    Formula.errorStep.eval [ε t a v, κ t a v, G.incoming (G.errorBound ε κ t) a v] =
      G.errorBound ε κ (t + 1) a v := by rfl

private def quarterTanhOf (name : String) : Formula :=
  ⟨[name], (1 - .apply .exp (-(var name / 2))) / (1 + .apply .exp (-(var name / 2)))⟩

/-- A message's slope `κ`, from the spread of its table. -/
def messageSlope : Formula := quarterTanhOf "spread"

theorem eval_messageSlope (Δ : K) : messageSlope.eval [Δ] = quarterTanh Δ := by rfl

protected def beliefError : Formula := quarterTanhOf "total"

theorem eval_beliefError (G : FactorGraph K V F) (e : PerEdge K V F) (v : Fin V) :
    Formula.beliefError.eval [∑ a ∈ (G.factorsOf v), e a v] = G.beliefError e v := by rfl

protected def fixedPointError : Formula := ⟨["residual", "rate"], var "residual" / (1 - var "rate")⟩

theorem eval_fixedPointError (R rate : K) :
    Formula.fixedPointError.eval [R, rate] = fixedPointError R rate := by rfl

protected def leakError : Formula :=
  ⟨["n", "B", "beta"], 16 * var "B" * (var "n" - 1) * .apply .exp (-var "beta")⟩

theorem eval_leakError (n B β : K) : Formula.leakError.eval [n, B, β] = leakError n B β := by rfl

protected def floorError : Formula :=
  ⟨["floor", "assignments", "partition"], var "floor" * var "assignments" / var "partition"⟩

theorem eval_floorError (δ n Z : K) : Formula.floorError.eval [δ, n, Z] = floorError δ n Z := by rfl

end Formula

namespace Stack

/-- The name of each field of a token. -/
def fieldNames : Fields String where
  index c := s!"index_{c}"
  source h c := s!"source_{h}_{c}"
  pair r o := s!"pair_{r}_{o}"
  triple r s o := s!"triple_{r}_{s}_{o}"

/-- Apply `f` to every field. -/
def Fields.map {α γ : Type} (f : α → γ) (t : Fields α) : Fields γ :=
  ⟨fun c => f (t.index c), fun h c => f (t.source h c), fun r o => f (t.pair r o),
    fun r s o => f (t.triple r s o)⟩

/-- A token with a flat message, as terms in its fields. -/
def tokenTerms : List (Term Empty) := layout (fieldNames.map .var) 0 0 0 0

theorem eval_tokenTerms (value : String → K) :
    tokenTerms.map (·.eval value) = layout (fieldNames.map value) 0 0 0 0 := by rfl

/-- A matrix as its shape and its entries other than zero. -/
private def matrixJson {r d : Nat} (M : Matrix (Term Empty) r d) : Json :=
  let entries := (List.finRange r).flatMap fun i => (List.finRange d).filterMap fun k =>
    match M i k with
    | .num 0 => none
    | term => some (json% [[$i.val, $k.val], $term])
  json% { shape: [$r, $d], entries: $entries }

private def gateJson (c : Connective) (output r s : Fin 2) : Json :=
  json% ["num", $((c.table [output, r, s] : Rat))]

def specification : Json := json% {
  theorems: $([``stack_hardmax_eq_belief, ``stack_softmax_error]),
  tree_theorems: $([``stack_softmax_marginal_error, ``rewritten_marginal, ``floor_marginal_error]),
  activation: "softplus",
  read_out: "sigmoid",
  message_dimension: $messageDim.val,
  base: $base,
  token_theorem: $(``eval_tokenTerms),
  units: { "and": $Connective.and.unit, "or": $Connective.or.unit, xor: $Connective.xor.unit },
  tensors: {
    token: $tokenTerms,
    "query.0": $(matrixJson (terms.query 0)),
    "query.1": $(matrixJson (terms.query 1)),
    "key.0": $(matrixJson (terms.key 0)),
    "key.1": $(matrixJson (terms.key 1)),
    "value.0": $(matrixJson (terms.value 0)),
    "value.1": $(matrixJson (terms.value 1)),
    "output.0": $(matrixJson (terms.output 0)),
    "output.1": $(matrixJson (terms.output 1)),
    "first.weight": $(matrixJson terms.first.weight),
    "first.bias": $terms.first.bias,
    "second.weight": $(matrixJson terms.second.weight),
    "second.bias": $terms.second.bias,
    "third.weight": $(matrixJson terms.third.weight),
    "third.bias": $terms.third.bias,
    "gate.and": $(gateJson .and),
    "gate.or": $(gateJson .or),
    "gate.xor": $(gateJson .xor)
  }
}

end Stack

/-- The error recursion has no weights. Its parts name the formulas that they are made of. -/
def Errors.specification : Json := json% {
  theorems: $([``slopes_one, ``slopes_of_spread, ``belief_error_le, ``marginal_error_le]),
  fixed_point_theorems: $([``slopes_of_spread, ``exists_fixedPoint_of_contracts,
    ``fixedPoint_unique, ``belief_near_fixedPoint]),
  recursion: { slope: "messageSlope", step: "errorStep", belief: "beliefError",
    fixed_point: "fixedPointError" },
  tensors: {}
}

end BPVerify
