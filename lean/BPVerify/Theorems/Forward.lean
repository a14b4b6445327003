import BPVerify.Belief.Pooling
import BPVerify.Forward.Lemmas

/-! # The forward algorithm is sum-product on a chain, and gives the Bayes posterior -/

namespace BPVerify

open HiddenMarkov FactorGraph

variable {K : Type} [OrderedField K] {H : HiddenMarkov K} {seen : List Nat} {s t : Nat}

/-- The sums that define the posterior run over every path of states, each exactly once. -/
theorem statePaths_lists_each_once (k n : Nat) : (statePaths k n).Nodup ∧
    ∀ path, path ∈ statePaths k n ↔ path.length = n ∧ ∀ s ∈ path, s < k :=
  ⟨nodup_statePaths, fun _ => mem_statePaths⟩

/-- After any symbols that have positive probability, the forward algorithm's belief is the Bayes
posterior over the hidden state. The numbers of states and symbols are arbitrary. -/
theorem forward_eq_posterior (stochastic : H.Stochastic) (possible : 0 < H.probability seen) :
    H.forward seen = H.posterior seen := by
  induction seen with
  | nil =>
    funext s
    rw [HiddenMarkov.posterior, stochastic.probability_nil, ending_nil, forward]
    grind
  | cons x seen ih =>
    have before := stochastic.probability_pos_of_cons possible
    funext s
    rw [forward, ih before, total_posterior]
    show H.mass (H.posterior seen) x s / H.nextSymbol seen x = _
    rw [mass_posterior, nextSymbol, HiddenMarkov.posterior,
      div_eq_div_iff (div_pos possible before) possible]
    grind

/-- The total that the forward algorithm divides by is the probability of the next symbol. That
symbol itself may be impossible. -/
theorem forward_total_eq_nextSymbol (stochastic : H.Stochastic) (possible : 0 < H.probability seen)
    (x : Nat) : H.total (H.forward seen) x = H.nextSymbol seen x := by
  rw [forward_eq_posterior stochastic possible, total_posterior]

/-- The probabilities of the next symbols sum to one. -/
theorem sum_nextSymbol (stochastic : H.Stochastic) (possible : 0 < H.probability seen) :
    ∑ x ∈ (List.range H.symbols), H.nextSymbol seen x = 1 := by
  simp only [nextSymbol]
  rw [← sum_div, stochastic.sum_probability_cons, div_eq_iff possible, one_mul]

/-- The forward algorithm's beliefs sum to one. -/
theorem sum_forward (stochastic : H.Stochastic) (possible : 0 < H.probability seen) :
    sum (List.range H.states) (H.forward seen) = 1 := by
  rw [forward_eq_posterior stochastic possible, sum_posterior possible]

/-- Run sum-product on the chain. Once the start's message has had the rounds to get there, the
message into the state of `i` symbols ago is the forward algorithm's belief at that time. -/
theorem chain_messages_eq_forward (stochastic : H.Stochastic) (possible : 0 < H.probability seen)
    (i : Fin (seen.length + 1)) (enough : seen.length < i + t) (state : s < H.states) :
    (H.chain seen).messages t i i s = H.forward (seen.drop i) s := by
  induction t generalizing i s with
  | zero => omega
  | succ t ih =>
    by_cases later : i.val < seen.length
    · have incoming (r : Nat) (lt : r < H.states) :
          normalise H.states ((H.chain seen).messages t ⟨i + 1, by omega⟩ ⟨i + 1, by omega⟩) r =
            H.forward (seen.drop (i + 1)) r := by
        rw [normalise_congr (fun r lt => ih ⟨i + 1, by omega⟩ (by simp only; omega) lt) lt]
        exact normalise_of_total_one
          (sum_forward stochastic (stochastic.probability_drop_pos possible _))
      rw [messages, chain_round_step later _ state, List.drop_eq_getElem_cons later, forward_cons]
      exact normalise_congr
        (fun _ _ => sum_congr fun r mem => by rw [incoming r (List.mem_range.mp mem)]) state
    · rw [messages, chain_round_start later _ state, List.drop_eq_nil_of_le (by omega)]
      exact normalise_of_total_one stochastic.start_total

/-- The forward algorithm is sum-product on a chain: after more rounds than there are symbols, the
belief of the current state is the forward algorithm's. -/
theorem chain_belief_eq_forward (stochastic : H.Stochastic) (possible : 0 < H.probability seen)
    (enough : seen.length < t) (state : s < H.states) :
    (H.chain seen).belief t 0 s = H.forward seen s := by
  rw [← normalise_of_total_one (sum_forward stochastic possible), belief, beliefFrom]
  refine normalise_congr (k := H.states) (fun r lt => ?_) state
  rw [chain_factorsOf_zero, prod_cons, prod_nil, mul_one,
    chain_messages_eq_forward stochastic possible 0 (by omega) lt]
  rfl

/-- For two states that never change, a step of the forward algorithm is updateBelief of the belief
so far and the symbol's normalised likelihood. The symbols, the new one included, are possible, so
neither side divides by zero. -/
theorem forward_static_eq_updateBelief {symbols x : Nat} {prior : K} {likelihood : Nat → Nat → K}
    (stochastic : (static symbols prior likelihood).Stochastic)
    (possible : 0 < (static symbols prior likelihood).probability (x :: seen)) :
    (static symbols prior likelihood).forward (x :: seen) 1 =
      updateBelief ((static symbols prior likelihood).forward seen 1)
        (likelihood x 1 / (likelihood x 0 + likelihood x 1)) := by
  have before := stochastic.probability_pos_of_cons possible
  have next := div_pos possible before
  rw [← nextSymbol, ← forward_total_eq_nextSymbol stochastic before] at next
  have total := sum_forward stochastic before
  have nonneg (s : Nat) : 0 ≤ likelihood x s := by
    simpa [static] using stochastic.transition_nonneg x s s
  rw [forward]
  generalize (static symbols prior likelihood).forward seen = belief at next total ⊢
  simp [HiddenMarkov.total, mass, static, forwardTerm, forwardBelief, List.range_succ]
    at next total ⊢
  have seenSomewhere : 0 < likelihood x 0 + likelihood x 1 := by
    have := nonneg 0
    have := nonneg 1
    by_cases never : likelihood x 0 = 0 ∧ likelihood x 1 = 0
    · simp [never, Std.lt_irrefl] at next
    · grind
  have weighted : 0 < belief 0 * likelihood x 0 + belief 1 * likelihood x 1 := next
  have pooled : belief 1 * (likelihood x 1 / (likelihood x 0 + likelihood x 1)) +
      (1 - belief 1) * (1 - likelihood x 1 / (likelihood x 0 + likelihood x 1)) =
      (belief 0 * likelihood x 0 + belief 1 * likelihood x 1) /
        (likelihood x 0 + likelihood x 1) := by
    have := div_mul_cancel (likelihood x 1) seenSomewhere
    rw [eq_comm, div_eq_iff seenSomewhere]
    grind
  rw [updateBelief, pooled, div_eq_div_iff weighted (div_pos weighted seenSomewhere)]
  grind

end BPVerify
