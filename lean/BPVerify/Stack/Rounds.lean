import BPVerify.Belief.Sigmoid
import BPVerify.Errors.Slopes
import BPVerify.Stack.Step
import BPVerify.Stack.Tokens

/-! # On a narrow graph with positive tables, a token's step is its sum-product message -/

namespace BPVerify

open Stack

variable {K : Type} [ExpField K] {V F : Nat}

theorem logOdds_congr {p q : Nat → K} (same : ∀ s < 2, p s = q s) : logOdds p = logOdds q := by
  rw [logOdds, logOdds, same 0 (by decide), same 1 (by decide)]

theorem logOdds_normalise {p : Nat → K} (pos : ∀ s < 2, 0 < p s) :
    logOdds (normalise 2 p) = logOdds p := by
  rw [logOdds, logOdds, log_normalise pos (by decide), log_normalise pos (by decide)]
  clear pos
  grind

theorem logOdds_prod {ι : Type} {l : List ι} {p : ι → Nat → K} (pos : ∀ i ∈ l, ∀ s < 2, 0 < p i s) :
    logOdds (fun s => ∏ i ∈ l, p i s) = ∑ i ∈ l, logOdds (p i) := by
  rw [logOdds, log_prod fun i hi => pos i hi 1 (by decide),
    log_prod fun i hi => pos i hi 0 (by decide), ← sum_sub]
  rfl

theorem eq_mul_exp_logOdds {p : Nat → K} (pos : ∀ s < 2, 0 < p s) :
    p 1 = p 0 * exp (logOdds p) := by
  rw [logOdds, exp_sub, exp_log (pos 1 (by decide)), exp_log (pos 0 (by decide)), mul_comm,
    div_mul_cancel _ (pos 0 (by decide))]

theorem normalise_eq_sigmoid {p : Nat → K} (pos : ∀ s < 2, 0 < p s) :
    normalise 2 p 1 = sigmoid (logOdds p) := by
  have zero := pos 0 (by decide)
  have one := pos 1 (by decide)
  rw [logOdds, ← log_div one zero, ← odds_div_add one zero, ← logit,
    sigmoid_logit (uncertain_div_add one zero)]
  simp [normalise, List.range_succ, Lean.Grind.Semiring.add_comm]

/-- For two states, the distance is the difference of log-odds. -/
theorem close_two_iff {e : K} {p q : Nat → K} (hp : ∀ s < 2, 0 < p s) (hq : ∀ s < 2, 0 < q s) :
    Close 2 e p q ↔ |logOdds p - logOdds q| ≤ e := by
  unfold logOdds
  refine ⟨fun h => ?_, fun h => ⟨hp, hq, fun s hs t ht => ?_⟩⟩ <;> clear hp hq
  · have := h.le 0 (by decide) 1 (by decide)
    have := h.le 1 (by decide) 0 (by decide)
    grind
  · obtain rfl | rfl : s = 0 ∨ s = 1 := by omega
    all_goals obtain rfl | rfl : t = 0 ∨ t = 1 := by omega
    all_goals grind

namespace Stack

variable {g : Nat → Nat → K} {h : Nat → Nat → Nat → K} {x y : K}

theorem step_of_flat_triple :
    step g (fun _ _ _ => 0) x y = pairTotal g (x + y) 1 - pairTotal g (x + y) 0 := by
  simp only [step, tripleTotal]
  grind

theorem step_of_flat_pair :
    step (fun _ _ => 0) h x y = tripleTotal h x y 1 - tripleTotal h x y 0 := by
  simp only [step, pairTotal]
  grind

theorem step_of_flat : step (fun _ _ => 0) (fun _ _ _ => 0) x y = 0 := by
  simp only [step, pairTotal, tripleTotal]
  grind

end Stack

namespace FactorGraph

variable {G : FactorGraph K V F} {μ : Messages K V F} {a : Fin F} {u v : Fin V}
  {m : Vec K (G.edges.length + 1)}

omit [ExpField K] in
theorem mem_edges : (a, v) ∈ G.edges ↔ v ∈ G.scope a := by simp [edges]

theorem program_token (mem : v ∈ G.scope a) : G.program (G.token a v) = G.instruction a v := by
  have lt := List.idxOf_lt_length_of_mem (mem_edges.mpr mem)
  simp [program, token, lt]

theorem program_last : G.program (Fin.last _) = G.idle := by simp [program]

/-- The tokens' messages `m` are the log-odds of the positive messages `μ`. -/
structure Holds (G : FactorGraph K V F) (m : Vec K (G.edges.length + 1)) (μ : Messages K V F) :
    Prop where
  pos : ∀ a, ∀ v ∈ G.scope a, ∀ s < 2, 0 < μ a v s
  token : ∀ a, ∀ v ∈ G.scope a, m (G.token a v) = logOdds (μ a v)
  last : m (Fin.last _) = 0

namespace Holds

variable (holds : G.Holds m μ) (narrow : G.Narrow)
include holds narrow

omit narrow in
theorem pooled_pos {factors : List (Fin F)} (subset : factors ⊆ G.factorsOf u) :
    ∀ s < 2, 0 < ∏ b ∈ factors, μ b u s :=
  fun s lt => prod_pos fun b mem => holds.pos b u (mem_factorsOf.mp (subset mem)) s lt

omit narrow in
theorem logOdds_pooled {factors : List (Fin F)} (subset : factors ⊆ G.factorsOf u) :
    logOdds (fun s => ∏ b ∈ factors, μ b u s) = ∑ b ∈ factors, m (G.token b u) := by
  rw [logOdds_prod fun b mem => holds.pos b u (mem_factorsOf.mp (subset mem))]
  exact sum_congr fun b mem => (holds.token b u (mem_factorsOf.mp (subset mem))).symm

theorem readOut_eq (p : Vec K (G.edges.length + 1)) :
    G.readOut (embed G.program m p) v = G.beliefFrom μ v 1 := by
  rw [beliefFrom, narrow.binary, normalise_eq_sigmoid (holds.pooled_pos (List.Subset.refl _)),
    holds.logOdds_pooled (List.Subset.refl _)]
  rfl

theorem toFactor_pos : ∀ s < 2, 0 < G.toFactor μ a u s := fun s lt => by
  have pos := holds.pooled_pos (u := u) (List.erase_subset (a := a))
  rw [toFactor, narrow.binary]
  exact div_pos (pos s lt) (total_pos pos lt)

/-- A variable's message to a factor is the sum of what the two heads fetch. -/
theorem logOdds_toFactor (mem : u ∈ G.scope a) :
    logOdds (G.toFactor μ a u) = m (G.source a u 0) + m (G.source a u 1) := by
  have short : ((G.factorsOf u).erase a).length ≤ 2 := by
    have := narrow.degree_le u
    rw [List.length_erase_of_mem (mem_factorsOf.mpr mem)]
    omega
  rw [toFactor, narrow.binary, logOdds_normalise (holds.pooled_pos List.erase_subset),
    holds.logOdds_pooled List.erase_subset, source, source]
  match (G.factorsOf u).erase a, short with
  | [], _ | [_], _ | [_, _], _ => simp [holds.last]

/-- Beside a three-way factor, one head is enough for it. -/
theorem logOdds_toFactor_of_ternary (ternary : (G.scope a).length = 3) (mem : u ∈ G.scope a) :
    logOdds (G.toFactor μ a u) = m (G.source a u 0) := by
  have absent : ((G.factorsOf u).erase a)[1]? = none := by
    have := narrow.degree_le_of_ternary a ternary u mem
    rw [List.getElem?_eq_none_iff, List.length_erase_of_mem (mem_factorsOf.mpr mem)]
    omega
  rw [holds.logOdds_toFactor narrow mem, source.eq_1 G a u 1, absent, holds.last, add_zero]

omit holds in
/-- If a factor's sums are one constant times `exp (total s)`, these give its log-odds. -/
private theorem logOdds_round (mem : v ∈ G.scope a) {c : K} (pos : 0 < c) {total : Nat → K}
    (sums : ∀ s, sum (assignments G.states ((G.scope a).erase v) (Assignment.set (fun _ => 0) v s))
      (G.rowWeight (G.toFactor μ) a v) = c * exp (total s)) :
    logOdds (G.round μ a v) = total 1 - total 0 := by
  rw [round, logOdds_congr fun s lt => toVariable_eq_sum mem (narrow.binary v ▸ lt), funext sums,
    narrow.binary, logOdds_normalise fun _ _ => mul_pos pos (exp_pos _), logOdds,
    log_mul pos (exp_pos _), log_mul pos (exp_pos _), log_exp, log_exp]
  clear sums
  grind

/-- The step of an edge's token, on the messages of its two sources, is sum-product's. -/
theorem step_eq_round (positive : ∀ a row, 0 < G.table a row) (mem : v ∈ G.scope a) :
    step (G.instruction a v).pair (G.instruction a v).triple (m ((G.instruction a v).source 0))
      (m ((G.instruction a v).source 1)) = logOdds (G.round μ a v) := by
  have entries (x : Assignment V) : exp (log (G.entry a x)) = G.entry a x := exp_log (positive ..)
  have length := List.length_erase_of_mem mem
  have arity := narrow.arity_le a
  have inside : (G.scope a).erase v ⊆ G.scope a := List.erase_subset
  have distinct := (G.scope_nodup a).erase v
  have pos (u) := holds.toFactor_pos narrow (a := a) (u := u)
  unfold instruction
  split <;> rename_i others <;> rw [others] at length inside distinct
  · rw [logOdds_round narrow mem Lean.Grind.OrderedRing.zero_lt_one
      (total := fun o => log (G.entry a (Assignment.set (fun _ => 0) v o)))
      fun s => by simp [others, rowWeight, entries]]
    simp only [idle, step_of_flat_triple, pairTotal, holds.last, add_zero, logAdd_eq,
      Lean.Grind.AddCommGroup.sub_self]
    clear entries pos
    grind
  · rename_i u
    refine step_of_flat_triple.trans
      (logOdds_round narrow mem (pos u 0 (by decide)) fun s => ?_).symm
    have odds := eq_mul_exp_logOdds (pos u)
    rw [holds.logOdds_toFactor narrow (inside (.head _))] at odds
    simp [others, sum_assignments_cons, narrow.binary, List.range_succ, rowWeight, pairTotal,
      exp_logAdd, exp_add, entries, Assignment.set, odds]
    clear entries pos odds
    grind
  · rename_i u w rest
    obtain rfl : rest = [] := List.eq_nil_of_length_eq_zero (by simp at length; omega)
    have ternary : (G.scope a).length = 3 := by simp at length; omega
    have ne : u ≠ w := by simpa using distinct
    refine step_of_flat_pair.trans (logOdds_round narrow mem
      (mul_pos (pos u 0 (by decide)) (pos w 0 (by decide))) fun s => ?_).symm
    have first := eq_mul_exp_logOdds (pos u)
    have second := eq_mul_exp_logOdds (pos w)
    rw [holds.logOdds_toFactor_of_ternary narrow ternary (inside (by simp))] at first second
    simp [others, sum_assignments_cons, narrow.binary, List.range_succ, rowWeight, tripleTotal,
      exp_logAdd, exp_add, entries, Assignment.set, first, second, ne]
    clear entries pos first second
    grind

end Holds

theorem Narrow.live (narrow : G.Narrow) (positive : ∀ a row, 0 < G.table a row) : G.Live :=
  live_of_pos (fun v => narrow.binary v ▸ Nat.two_pos) positive

theorem run_last (β : K) (N : Normaliser K (G.edges.length + 1)) (L : Nat) :
    run β N G.program L (Fin.last _) = 0 := by
  cases L with
  | zero => rfl
  | succ L => rw [run, next, program_last]; exact step_of_flat

/-- Under hardmax, the tokens hold sum-product's messages. -/
theorem holds_run_hardmax (narrow : G.Narrow) (positive : ∀ a row, 0 < G.table a row) {β : K}
    (sharp : 0 < β) (L : Nat) : G.Holds (run β hardmax G.program L) (G.messages L) := by
  have pos (L a v) (mem : v ∈ G.scope a) : ∀ s < 2, 0 < G.messages L a v s :=
    narrow.binary v ▸ ((narrow.live positive).messages_near L a v mem).left_pos
  induction L with
  | zero => exact ⟨pos 0, fun _ _ _ => by simp [run, messages, logOdds], rfl⟩
  | succ L ih =>
    refine ⟨pos _, fun a v mem => ?_, run_last ..⟩
    simp only [run, next, fetch, hardmax_of_peaks (scores_peak (Std.le_of_lt sharp) _) sharp,
      single_dot, one_mul, program_token mem]
    exact ih.step_eq_round narrow positive mem

end FactorGraph
end BPVerify
