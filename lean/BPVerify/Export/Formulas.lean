import BPVerify.Layer.Construction
import BPVerify.Layer.Invariants

/-! # The exported formulas, each with the theorem that ties it to its definition -/

namespace BPVerify.Formula

open Term (var)

private def expTerm (x : Term Analytic) : Term Analytic := .apply .exp x
private def logTerm (x : Term Analytic) : Term Analytic := .apply .log x
private def sigmoidTerm (x : Term Analytic) : Term Analytic := 1 / (1 + expTerm (-x))
private def oddsTerm (p : Term Analytic) : Term Analytic := p / (1 - p)
private def logitTerm (p : Term Analytic) : Term Analytic := logTerm (oddsTerm p)

variable {K : Type} [ExpField K]

protected def updateBelief : Formula where
  arguments := ["m0", "m1"]
  term := var "m0" * var "m1" / (var "m0" * var "m1" + (1 - var "m0") * (1 - var "m1"))

theorem eval_updateBelief (m0 m1 : K) : Formula.updateBelief.eval [m0, m1] = updateBelief m0 m1 :=
  by rfl

protected def sigmoid : Formula := ⟨["x"], sigmoidTerm (var "x")⟩

theorem eval_sigmoid (x : K) : Formula.sigmoid.eval [x] = sigmoid x := by rfl

protected def odds : Formula := ⟨["p"], oddsTerm (var "p")⟩

theorem eval_odds (p : K) : Formula.odds.eval [p] = odds p := by rfl

protected def logit : Formula := ⟨["p"], logitTerm (var "p")⟩

theorem eval_logit (p : K) : Formula.logit.eval [p] = logit p := by rfl

protected def ffn : Formula where
  arguments := ["w0", "w1", "b", "u0", "u1"]
  term := sigmoidTerm (var "w0" * logitTerm (var "u0") + var "w1" * logitTerm (var "u1") + var "b")

theorem eval_ffn (w0 w1 b u0 u1 : K) : Formula.ffn.eval [w0, w1, b, u0, u1] = ffn w0 w1 b u0 u1 :=
  by rfl

protected def softmaxError : Formula :=
  ⟨["n", "beta"], 10 * (var "n" - 1) * expTerm (-var "beta")⟩

theorem eval_softmaxError (n β : K) : Formula.softmaxError.eval [n, β] = softmaxError n β := by rfl

def routingThreshold : Formula := ⟨["eps"], 10 / 9 * var "eps"⟩

theorem eval_routingThreshold (ε : K) : routingThreshold.eval [ε] = Threshold.routing ε := by rfl

def transportThreshold : Formula := ⟨["eps"], 20 / 9 * var "eps"⟩

theorem eval_transportThreshold (ε : K) : transportThreshold.eval [ε] = Threshold.transport ε := by
  rfl

def ffnThreshold : Formula := ⟨["eps"], 7 * var "eps"⟩

theorem eval_ffnThreshold (ε : K) : ffnThreshold.eval [ε] = Threshold.ffn ε := by rfl

end BPVerify.Formula
