import BPVerify.Real.Exponential
import BPVerify.Theorems.Forward

/-! # The theorems on the forward algorithm, at `Real` and on data that meets their hypotheses -/

namespace BPVerify.Reals

open HiddenMarkov

/-- A coin that is fair in state 0, and always shows 1 in state 1. -/
noncomputable def coin : HiddenMarkov Real :=
  static 2 (1 / 2) fun x s => if s = 0 then 1 / 2 else if x = 1 then 1 else 0

private theorem half_nonneg : (0 : Real) ≤ 1 / 2 := div_nonneg (by grind) (by grind)

theorem coin_stochastic : coin.Stochastic where
  start_nonneg s := by
    simp only [coin, static]
    have := half_nonneg
    grind
  start_total := by simp [coin, static, List.range_succ]; grind
  transition_nonneg x r s := by
    have := half_nonneg
    simp only [coin, static]
    grind
  transition_total r lt := by
    obtain rfl | rfl : r = 0 ∨ r = 1 := by simp only [coin, static] at lt; omega
    all_goals simp [coin, static, List.range_succ] <;> grind

theorem coin_possible : 0 < coin.probability [1, 1] := by
  simp [probability_eq_sum, ending_cons, ending_nil, mass, forwardTerm, coin, static,
    List.range_succ]
  grind

theorem forward_posterior : coin.forward [1, 1] = coin.posterior [1, 1] :=
  forward_eq_posterior coin_stochastic coin_possible

theorem forward_next : coin.total (coin.forward [1, 1]) 0 = coin.nextSymbol [1, 1] 0 :=
  forward_total_eq_nextSymbol coin_stochastic coin_possible 0

theorem forward_chain : (coin.chain [1, 1]).belief 3 0 1 = coin.forward [1, 1] 1 :=
  chain_belief_eq_forward coin_stochastic coin_possible (by decide) Nat.one_lt_two

theorem forward_static :
    coin.forward [1, 1] 1 = updateBelief (coin.forward [1] 1) (1 / (1 / 2 + 1)) :=
  forward_static_eq_updateBelief coin_stochastic coin_possible

end BPVerify.Reals
