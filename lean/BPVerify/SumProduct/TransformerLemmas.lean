import BPVerify.Attention.Lemmas
import BPVerify.SumProduct.Messages
import BPVerify.SumProduct.Transformer

/-! # A masked softmax of summed logarithms is a normalised product -/

namespace BPVerify

variable {K : Type} [ExpField K] {V F : Nat}

theorem masked_exp_sum_log {ι : Type} {l : List ι} {f : ι → K} {_ : Decidable (∀ i ∈ l, 0 < f i)}
    (nonneg : ∀ i ∈ l, 0 ≤ f i) :
    (if ∀ i ∈ l, 0 < f i then exp (∑ i ∈ l, log (f i)) else 0) = prod l f := by
  split
  next live => rw [exp_sum, prod_congr fun i mem => exp_log (live i mem)]
  next masked =>
    obtain ⟨i, mem, zero⟩ : ∃ i ∈ l, f i = 0 := by grind
    rw [prod_eq_zero mem zero]

namespace FactorGraph

variable {G : FactorGraph K V F} {μ ν : Messages K V F} {a : Fin F} {v : Fin V}
  {row : Assignment V}

theorem headScore_eq (mem : row ∈ G.rows a) : G.headScore ν a v row =
    log (G.entry a row) + ∑ u ∈ ((G.scope a).erase v), log (ν a u (row u)) := by
  simp only [headScore, features, sum_cons, sum_flatMap, sum_map, headQuery, headKey, one_mul,
    oneHot, mul_comm (log _), boole_mul]
  rw [sum_congr fun u other => sum_range_ite (lt_of_mem_rows mem (List.mem_of_mem_erase other)) _]

private theorem masked_exp_headScore (entry : 0 ≤ G.entry a row) (nonneg : ∀ u s, 0 ≤ ν a u s)
    (mem : row ∈ G.rows a) :
    (if G.LiveRow ν a v row then exp (G.headScore ν a v row) else 0) = G.rowWeight ν a v row := by
  rw [rowWeight, headScore_eq mem, exp_add]
  by_cases pos : 0 < G.entry a row
  · have messages : (if ∀ u ∈ (G.scope a).erase v, 0 < ν a u (row u) then _ else _) = _ :=
      masked_exp_sum_log fun u _ => nonneg u (row u)
    simp only [← messages, LiveRow, pos, true_and, exp_log pos]
    split <;> simp
  · rw [if_neg (pos ·.1), Std.le_antisymm (Std.not_lt.mp pos) entry, zero_mul]

/-- One softmax head over the rows of a factor's table is exactly that factor's sum-product
message. A row's score is log f plus the logs of the incoming messages, rows with a zero are
masked, and a row's value is the one-hot state of the receiving variable. -/
theorem _root_.BPVerify.factorHead_eq_message (proper : G.Proper) (nonneg : ∀ a u s, 0 ≤ ν a u s) :
    G.factorHead ν = G.toVariable ν := by
  funext a v s
  have weights (row) := masked_exp_headScore (G := G) (v := v) (row := row)
    (proper.table_nonneg a _) (nonneg a)
  have valid (row) (mem : row ∈ G.rows a) : row v < G.states v := by
    by_cases inScope : v ∈ G.scope a
    · exact lt_of_mem_rows mem inScope
    · exact (mem_assignments.mp mem).2 v inScope ▸ proper.states_pos v
  rw [toVariable, normalise, sum_by_state valid, sum_div]
  refine sum_congr fun row mem => ?_
  rw [maskedSoftmax_eq, weights row mem, sum_congr weights, oneHot]
  split <;> simp

theorem variableUnit_eq (nonneg : ∀ a s, 0 ≤ μ a v s) (factors : List (Fin F)) :
    G.variableUnit μ factors v = normalise (G.states v) fun s => ∏ a ∈ factors, μ a v s := by
  funext s
  rw [variableUnit, maskedSoftmax_eq, normalise]
  congr 1
  · exact masked_exp_sum_log fun a _ => nonneg a s
  · exact sum_congr fun t _ => masked_exp_sum_log fun a _ => nonneg a t

theorem blocks_eq (proper : G.Proper) (t : Nat) : G.blocks t = G.messages t := by
  induction t with
  | zero => rfl
  | succ t ih =>
    have nonneg := proper.messages_nonneg t
    simp only [blocks, ih, variableUnit_eq fun a => nonneg a _]
    exact factorHead_eq_message proper (toFactor_nonneg nonneg)

end FactorGraph
end BPVerify
