import BPVerify.Algebra.Term
import BPVerify.Derive.Defs

/-! # The functions of `bpverify derive` as data, each tied to its definition -/

namespace BPVerify.Derive

open Term (var apply)

variable {K : Type} [ExpField K]

def tanhFormula : Formula :=
  ⟨["x"], (apply .exp (2 * var "x") - 1) / (apply .exp (2 * var "x") + 1)⟩

theorem eval_tanhFormula (x : K) : tanhFormula.eval [x] = tanh x := by rfl

def atanhFormula : Formula := ⟨["x"], apply .log ((1 + var "x") / (1 - var "x")) / 2⟩

theorem eval_atanhFormula (x : K) : atanhFormula.eval [x] = atanh x := by rfl

/-- `logSumExp`, from the total of the scores' weights. -/
def logSumExpFormula : Formula := ⟨["total"], apply .log (var "total")⟩

theorem eval_logSumExpFormula (scores : List K) :
    logSumExpFormula.eval [sum scores exp] = logSumExp scores := by rfl

def parityFormula : Formula where
  arguments := ["x", "y"]
  term := apply .log
    ((1 + apply .exp (var "x" + var "y")) / (apply .exp (var "x") + apply .exp (var "y")))

theorem eval_parityFormula (x y : K) : parityFormula.eval [x, y] = parity x y := by rfl

end BPVerify.Derive
