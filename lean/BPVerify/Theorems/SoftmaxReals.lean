import BPVerify.Real.Exponential
import BPVerify.Theorems.Born
import BPVerify.Theorems.Decoding

/-!
# The Born and decoding theorems over the real numbers

Each theorem that has hypotheses is applied here at `Real`, to data that meets them all.
-/

namespace BPVerify.Reals

open Born Decoding

/-- Two scores, 1 and 0. -/
noncomputable def scores : Vec Real 2 := pair 1 0

/-- The phases 1 and i. -/
noncomputable def turns : State Real 2 := pair (.ofReal 1) ⟨0, 1⟩

private theorem pos : (0 : Real) < 1 := by grind

private theorem simplex : IsDistribution (softmax scores) := isDistribution_softmax scores 0

theorem turns_unit (i : Fin 2) : (turns i).IsPhase := by
  rcases fin_two i with rfl | rfl
  · exact isPhase_one
  · simp [turns, pair, Amplitude.IsPhase, Amplitude.normSq]

theorem state : IsDistribution (born (encode (softmax scores) turns)) :=
  isDistribution_born ((congrArg (sum _) (born_softmax scores turns_unit)).trans simplex.total)

theorem global_phase : born (fun i => (turns 1).mul (turns i)) = born turns :=
  born_global_phase (turns_unit 1) turns

theorem masked : encode (maskedSoftmax (List.finRange 2) (· = 0) scores) turns 1 = .ofReal 0 :=
  encode_masked scores (· = 0) (by decide)

theorem masked_state : born (encode (maskedSoftmax (List.finRange 2) (· = 0) scores) turns) =
    maskedSoftmax (List.finRange 2) (· = 0) scores :=
  born_masked scores (· = 0) (k := 0) rfl turns_unit

theorem encoding : IsDistribution (born (Born.normalise turns)) :=
  isDistribution_normalise (k := 0) fun h => Std.ne_of_lt pos (congrArg Amplitude.re h).symm

theorem hot : |softmax (tempered 1 scores) 0 - 1 / ((2 : Nat) : Real)| ≤ hotBound 1 1 :=
  softmax_hot (by simp only [scores, pair]; grind) pos 0

theorem cold : 1 - softmax (tempered 1 scores) 0 ≤ coldBound ((2 : Nat) : Real) 1 1 :=
  softmax_cold (by simp only [Peaks, scores, pair]; grind) pos

theorem one_hot : ∃ C : Real, ∀ T, 0 < T → 1 - softmax (tempered T scores) 0 ≤ C * T :=
  softmax_tends_one_hot (by simp only [scores, pair]; grind)

theorem product : born (Born.normalise fun i => (encode (pair beliefHigh (1 - beliefHigh)) turns i).mul
    (encode (pair beliefLow (1 - beliefLow)) turns i)) 0 = updateBelief beliefHigh beliefLow :=
  born_product inRange_high.uncertain inRange_low.uncertain turns_unit turns_unit

theorem unbiased : expectation (List.finRange 2) (.replicate 3 (softmax scores))
    (fun draws => dot (frequency 3 draws) scores) = dot (softmax scores) scores :=
  sampled_unbiased simplex (by decide) scores

theorem variance : expectation (List.finRange 2) (.replicate 3 (softmax scores)) (fun draws =>
    (frequency 3 draws 0 - softmax scores 0) * (frequency 3 draws 0 - softmax scores 0)) =
      shotVariance (softmax scores 0) (3 : Nat) := frequency_variance simplex (by decide) 0

theorem smoothing : IsDistribution fun i => smoothed (scores i) (∑ k, scores k) (2 : Nat) 1 :=
  isDistribution_smoothed (by simp only [scores, pair]; grind) pos 1

theorem top_k : 1 ≤ ((List.finRange 2).filter (TopK 1 scores ·)).length := le_topK (by decide)

/-- Two equal scores are both kept at k = 1. -/
theorem top_k_tie : ∃ last other : Fin 2, other ≠ last ∧ TopK 1 (fun _ => (0 : Real)) last := by
  have kept (j : Fin 2) := (topK_one (score := fun _ => (0 : Real)) j).mpr fun _ => Std.le_refl _
  obtain ⟨last, other, ne, _, top, _⟩ :=
    tie_of_lt_topK (k := 1) (score := fun _ : Fin 2 => (0 : Real))
      (by rw [List.filter_eq_self.mpr fun j _ => decide_eq_true (kept j)]; decide)
  exact ⟨last, other, ne, top⟩

theorem top_p : 1 / 2 ≤ mass (softmax scores) (TopP (1 / 2) (softmax scores)) :=
  le_mass_topP simplex (by grind)

theorem renormalised : IsDistribution (restrict (softmax scores) (TopP (1 / 2) (softmax scores))) :=
  isDistribution_restrict simplex.nonneg (Std.lt_of_lt_of_le (by grind) top_p)

theorem cooling : softmax (tempered 2 scores) 0 ≤ softmax (tempered 1 scores) 0 :=
  top_antitone pos (by grind) (by simp only [scores, pair]; grind)

theorem label_smoothing : smoothTarget (1 : Real) (1 / 10) (2 : Nat) < 1 :=
  (smoothTarget_between (n := 2) (by grind) (by grind) (by decide)).2

theorem loss_slope : Derive.deriv (fun t => crossEntropy (single 0 1) (nudge scores 0 t)) 0 < 0 :=
  (crossEntropy_signs scores (other := 1) (by decide)).1

end BPVerify.Reals
