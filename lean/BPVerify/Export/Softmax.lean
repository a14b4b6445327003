import BPVerify.Algebra.Term
import BPVerify.Born.Defs
import BPVerify.Decoding.Defs

/-! # The exported formulas of measurement and of the output layer -/

namespace BPVerify.Formula

open Term (var)

variable {K : Type} [ExpField K]

def amplitude : Formula := ⟨["p"], .apply .exp (.apply .log (var "p") / 2)⟩

theorem eval_amplitude {p : K} (pos : 0 < p) : amplitude.eval [p] = Born.sqrt p :=
  (if_pos pos).symm

def hotBound : Formula := ⟨["spread", "T"], var "spread" / var "T"⟩

theorem eval_hotBound (spread T : K) : hotBound.eval [spread, T] = Born.hotBound spread T := by rfl

def coldBound : Formula :=
  ⟨["n", "gap", "T"], (var "n" - 1) * .apply .exp (-(var "gap" / var "T"))⟩

theorem eval_coldBound (n gap T : K) : coldBound.eval [n, gap, T] = Born.coldBound n gap T := by rfl

def shotVariance : Formula := ⟨["p", "shots"], var "p" * (1 - var "p") / var "shots"⟩

theorem eval_shotVariance (p shots : K) : shotVariance.eval [p, shots] = Born.shotVariance p shots :=
  by rfl

def smoothed : Formula where
  arguments := ["count", "shots", "n", "extra"]
  term := (var "count" + var "extra") / (var "shots" + var "n" * var "extra")

theorem eval_smoothed (count shots n extra : K) :
    smoothed.eval [count, shots, n, extra] = Born.smoothed count shots n extra := by rfl

def smoothTarget : Formula := ⟨["y", "eps", "n"], (1 - var "eps") * var "y" + var "eps" / var "n"⟩

theorem eval_smoothTarget (y ε n : K) : smoothTarget.eval [y, ε, n] = Decoding.smoothTarget y ε n :=
  by rfl

def entropySlope : Formula := ⟨["p", "y"], var "p" - var "y"⟩

theorem eval_entropySlope (p y : K) : entropySlope.eval [p, y] = Decoding.entropySlope p y := by rfl

end BPVerify.Formula
