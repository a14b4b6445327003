import BPVerify.Forward.Defs
import BPVerify.Layer.Construction
import BPVerify.SumProduct.TransformerLemmas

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

protected def andBelief : Formula := ⟨["a", "b"], var "a" * var "b"⟩

theorem eval_andBelief (a b : K) : Formula.andBelief.eval [a, b] = andBelief a b := by rfl

protected def orBelief : Formula := ⟨["a", "b"], 1 - (1 - var "a") * (1 - var "b")⟩

theorem eval_orBelief (a b : K) : Formula.orBelief.eval [a, b] = orBelief a b := by rfl

/-- A row's score before any message, from its table entry. -/
def entryScore : Formula := ⟨["f"], logTerm (var "f")⟩

/-- A score after one more incoming message. -/
def addMessage : Formula := ⟨["score", "m"], var "score" + logTerm (var "m")⟩

/-- The weight that softmax gives to a score, before normalising. -/
def scoreWeight : Formula := ⟨["score"], expTerm (var "score")⟩

theorem foldl_addMessage {ι : Type} (l : List ι) (m : ι → K) (start : K) :
    l.foldl (fun score i => addMessage.eval [score, m i]) start = start + ∑ i ∈ l, log (m i) := by
  induction l generalizing start with
  | nil => exact (add_zero start).symm
  | cons i l ih => exact (ih _).trans (Lean.Grind.Semiring.add_assoc start (log (m i)) _)

theorem eval_headScore {V F : Nat} {G : FactorGraph K V F} {a : Fin F} {row : Assignment V}
    (mem : row ∈ G.rows a) (ν : Messages K V F) (v : Fin V) :
    ((G.scope a).erase v).foldl (fun score u => addMessage.eval [score, ν a u (row u)])
      (entryScore.eval [G.entry a row]) = G.headScore ν a v row := by
  rw [foldl_addMessage, FactorGraph.headScore_eq mem]
  rfl

theorem eval_maskedSoftmax {ι : Type} (items : List ι) (live : ι → Prop) [DecidablePred live]
    (score : ι → K) (i : ι) :
    (if live i then scoreWeight.eval [score i] else 0) /
      (∑ k ∈ items, if live k then scoreWeight.eval [score k] else 0) =
      maskedSoftmax items live score i := (maskedSoftmax_eq items live score i).symm

protected def forwardTerm : Formula := ⟨["belief", "transition"], var "belief" * var "transition"⟩

theorem eval_forwardTerm (H : HiddenMarkov K) (belief : Nat → K) (x s : Nat) :
    ∑ r ∈ (List.range H.states), Formula.forwardTerm.eval [belief r, H.transition x r s] =
      H.mass belief x s := by rfl

protected def forwardBelief : Formula := ⟨["mass", "total"], var "mass" / var "total"⟩

theorem eval_forwardBelief (H : HiddenMarkov K) (seen : List Nat) (x s : Nat) :
    Formula.forwardBelief.eval [H.mass (H.forward seen) x s,
      ∑ r ∈ (List.range H.states), H.mass (H.forward seen) x r] = H.forward (x :: seen) s := by rfl

end BPVerify.Formula
