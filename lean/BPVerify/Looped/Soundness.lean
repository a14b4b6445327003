import BPVerify.Looped.Checker
import BPVerify.Theorems.Stack

/-!
# The checks of a looped transformer are sound

`within_of_hints` is the theorem that every such certificate applies.
-/

namespace BPVerify.Looped

open Lean.Grind Certificate Network

variable {K : Type} [ExpField K] {V T rounds : Nat} {M : Model} {N : Network V} {H : Hints}
  {e : Fin N.length → K} {a : Fin N.length} {u v : Fin V}

theorem Model.gain_near (M : Model) (role : Nat) {port : Nat} (lt : port < 3) :
    |M.gain role port - if port = role then (0 : K) else 1| ≤ ofRat (M.gainError role port) := by
  have parts := abs_le.mp <| Std.le_trans abs_sum_le (sum_le_sum (l := M.heads) fun h _ =>
    abs_mul_le (Std.le_refl |(ofRat (h.output * h.value) : K)|)
      (weightAbove_near (h.score role) lt))
  have spread (c x y : K) : c * (x - y) = c * x - c * y := by clear parts; grind
  simp only [spread _ (normalise _ _ _), sum_sub] at parts
  simp only [gainError, gain, ofRat_add, ofRat_abs, ofRat_sum, ofRat_mul, ofRat_sub,
    apply_ite (ofRat (K := K)), ofRat_zero, ofRat_one] at parts ⊢
  generalize (if port = role then (0 : K) else 1) = wanted
  clear spread
  grind

theorem Hints.Entries.sound {table : Table V} {size : Rat} {e : K} (h : Hints.Entries size table)
    (allowed : table.Allows e) : (∀ row, 0 < table.entry e row) ∧
      (¬ table.isPair → |log (table.entry e [1]) - log (table.entry e [0])| ≤ ofRat size) := by
  cases table with
  | pair =>
    refine ⟨fun row => ofRat_pos ?_, fun single => (single rfl).elim⟩
    obtain ⟨_, _, _, _⟩ := h
    repeat' split
    all_goals assumption
  | single _ f0 f1 low high =>
    simp only [Hints.Entries, ← ofRat_lt_ofRat (K := K), ← ofRat_le_ofRat (K := K), ofRat_mul,
      ofRat_sub, ofRat_zero, ofRat_one] at h
    obtain ⟨pos0, pos1, above, below, up, down⟩ := h
    obtain ⟨least, most⟩ := allowed
    have zero : 0 < ofRat f0 * (1 - e) := mul_pos pos0 (by clear up down; grind)
    have one : 0 < ofRat f1 * e := mul_pos pos1 (by clear up down; grind)
    refine ⟨fun row => by rw [Table.entry]; split <;> assumption, fun _ => ?_⟩
    have apart {p q p' q' : K} (hp : 0 < p) (hq : 0 < q) (left : p ≤ p') (right : q' ≤ q)
        (le : p' ≤ ofRat (expBelow size) * q') : log p ≤ ofRat size + log q := by
      rw [← exp_le_exp, exp_add, exp_log hp, exp_log hq]
      exact Std.le_trans (Std.le_trans left le) (Std.le_trans
        (mul_le_mul_of_nonneg_left right (expBelow_nonneg _))
        (mul_le_mul_of_nonneg_right (expBelow_le _) (Std.le_of_lt hq)))
    have flip {x y : K} (le : x ≤ y) : ofRat f0 * (1 - y) ≤ ofRat f0 * (1 - x) :=
      mul_le_mul_of_nonneg_left (by clear apart up down; grind) (Std.le_of_lt pos0)
    have first := apart one zero (mul_le_mul_of_nonneg_left most (Std.le_of_lt pos1)) (flip most) up
    have second := apart zero one (flip least)
      (mul_le_mul_of_nonneg_left least (Std.le_of_lt pos1)) down
    show |log (ofRat f1 * e) - log (ofRat f0 * (1 - e))| ≤ _
    clear apart flip up down zero one
    grind

/-- Every check has passed, and the likelihoods `e` are in range. -/
structure Checked (H : Hints) (M : Model) (N : Network V) (T rounds : Nat) (e : Fin N.length → K) :
    Prop where
  table : ∀ i < 768, Tabulates T i
  model : H.SuitModel M
  graph : H.SuitGraph N
  message : ∀ a, ∀ v ∈ (N.get a).scope, H.SuitMessage M N T rounds a v
  allowed : ∀ a, (N.get a).Allows (e a)

/-- The messages `m` are in the proposed ranges. -/
def Hints.Hold (H : Hints) (N : Network V) (m : Fin N.length → Fin V → K) : Prop :=
  ∀ a, ∀ v ∈ (N.get a).scope, |m a v| ≤ ofRat (H.note N a v).size

namespace Checked

variable (c : Checked H M N T rounds e) {m : Fin N.length → Fin V → K}
include c

theorem tables_eq : H.tables N = N.touching := funext fun v => (c.graph v (List.mem_finRange v)).1

theorem positive (a : Fin N.length) (row : List Nat) : 0 < (N.get a).entry (e a) row := by
  obtain ⟨v, mem⟩ : ∃ v, v ∈ (N.get a).scope := by cases N.get a <;> exact ⟨_, .head _⟩
  exact ((c.message a v mem).1.sound (c.allowed a)).1 row

/-- Attention fetches the sum that sum-product reads, up to what it leaks. -/
theorem slot_near (range : H.Hold N m) (pair : (N.get a).isPair) (mem : u ∈ (N.get a).scope) :
    |N.slot M m a u - ∑ b ∈ ((N.touching u).erase a), m b u| ≤ ofRat (H.leaked N u) := by
  have listed {b} (touches : b ∈ N.touching u) (pair : (N.get b).isPair) :
      b ∈ (N.touching u).filter fun b => (N.get b).isPair := List.mem_filter.mpr ⟨touches, pair⟩
  have few {b} (touches : b ∈ N.touching u) (pair : (N.get b).isPair) : N.port u b < 3 :=
    Nat.lt_of_lt_of_le (List.idxOf_lt_length_of_mem (listed touches pair))
      (c.tables_eq ▸ (c.graph u (List.mem_finRange u)).2)
  have own := mem_touching.mpr mem
  rw [nodup_touching.erase_eq_filter, sum_filter, slot, ← sum_sub, Hints.leaked, ofRat_sum,
    c.tables_eq]
  refine Std.le_trans abs_sum_le (sum_le_sum fun b touches => ?_)
  have gain : |(if (N.get b).isPair then M.gain (N.port u a) (N.port u b) else (1 : K)) -
      if b = a then 0 else 1| ≤ ofRat H.leak := by
    split
    next also =>
      have same : b = a ↔ N.port u b = N.port u a := ⟨congrArg _, fun eq => by
        rw [← List.getElem_idxOf (List.idxOf_lt_length_of_mem (listed touches also))]
        simp only [port] at eq
        simp only [eq, List.getElem_idxOf]⟩
      simp only [same]
      exact Std.le_trans (M.gain_near _ (few touches also))
        (ofRat_le (c.model.2.2.2 _ (List.mem_range.mpr (few own pair)) _
          (List.mem_range.mpr (few touches also))))
    next single =>
      rw [if_neg fun same : b = a => single (same ▸ pair), AddCommGroup.sub_self,
        abs_of_nonneg (Std.le_refl _)]
      exact ofRat_nonneg c.model.2.2.1
  rw [ofRat_mul]
  refine Std.le_trans (Std.le_of_eq (congrArg abs ?_))
    (abs_mul_le gain (range b u (mem_touching.mp touches)))
  generalize (if (N.get b).isPair then M.gain (N.port u a) (N.port u b) else (1 : K)) = g
  clear gain few listed range c
  by_cases b = a <;> grind

theorem logs_near (mem : v ∈ (N.get a).scope) (pair : (N.get a).isPair) :
    (H.note N a v).logs.Near ((N.get a).logs (K := K) v) :=
  have ⟨logs, _⟩ := (c.message a v mem).2.2.2.2 pair
  ⟨logs.1.near, logs.2.1.near, logs.2.2.near⟩

/-- On messages in range, the MLP is within the proposed error of sum-product's step. -/
theorem mlp_near (range : H.Hold N m) (mem : v ∈ (N.get a).scope) (pair : (N.get a).isPair) :
    |M.mlp ((N.get a).logs v) (N.slot M m a ((N.get a).sender v)) -
      exactStep ((N.get a).logs v) (N.slot M m a ((N.get a).sender v))| ≤
      ofRat (H.note N a v).own := by
  obtain ⟨-, ⟨few, covers, own⟩, -⟩ := (c.message a v mem).2.2.2.2 pair
  refine Std.le_trans (Grid.mlp_near c.table c.model.1 (c.logs_near mem pair) few covers ?_)
    (ofRat_le (Rat.le_trans (Rat.add_le_add_left.mpr c.model.2.1) own))
  have near := c.slot_near range pair (sender_mem (v := v))
  have total := Std.le_trans abs_sum_le (sum_le_sum (l := (N.touching ((N.get a).sender v)).erase a)
    fun b read => range b _ (mem_touching.mp (List.mem_of_mem_erase read)))
  rw [Hints.reach, ofRat_add, ofRat_sum, c.tables_eq, reads]
  clear few covers own range c
  grind

/-- No message ever leaves its range. -/
theorem run_holds (t : Nat) : H.Hold N (N.run M e t) := by
  induction t using Nat.strongRecOn with | _ t ih
  intro a v mem
  obtain ⟨entries, nonneg, -, -, checks⟩ := c.message a v mem
  unfold run
  split
  next pair =>
    obtain _ | t := t
    · exact (abs_of_nonneg (Std.le_refl (0 : K))).symm ▸ ofRat_nonneg nonneg
    obtain ⟨-, -, sizes, -⟩ := checks pair
    simp only [← ofRat_le_ofRat (K := K), ofRat_add, ofRat_mul, ofRat_sub, ofRat_abs,
      ofRat_ofNat] at sizes
    have step := c.mlp_near (ih t (Nat.lt_succ_self t)) mem pair
    obtain ⟨l01, l10, l11⟩ := c.logs_near mem pair
    clear ih checks entries nonneg c
    have exact := abs_exactStep_le (t := (N.get a).logs v)
      (x := N.slot M (N.run M e t) a ((N.get a).sender v))
      (e := ofRat (H.note N a v).size - ofRat (H.note N a v).own)
      (by have := sizes.1; clear step l10 l11 sizes; grind)
      (by have := sizes.2; rw [abs_le] at l10 l11; clear step l01 sizes; grind)
    clear l01 l10 l11 sizes
    dsimp only
    grind
  next single => exact (entries.sound (c.allowed a)).2 single

/-- From the round of its rank on, each message is within its error of sum-product's final one. -/
theorem run_near [Complete K] {μ : Messages K V N.length}
    (pos : ∀ a, ∀ v ∈ (N.get a).scope, ∀ s < 2, 0 < μ a v s)
    (fixed : ∀ a, ∀ v ∈ (N.get a).scope, (N.graph e).round μ a v = μ a v) (t : Nat) :
    ∀ a, ∀ v ∈ (N.get a).scope, (H.note N a v).rank ≤ t →
      |N.run M e t a v - logOdds (μ a v)| ≤ ofRat (H.note N a v).error := by
  induction t using Nat.strongRecOn with | _ t ih
  intro a v mem late
  obtain ⟨-, -, nonneg, -, checks⟩ := c.message a v mem
  rw [← fixed a v mem]
  unfold run
  split
  next pair =>
    obtain ⟨-, -, -, composed, ranked, falls⟩ := checks pair
    obtain _ | t := t
    · omega
    rw [c.tables_eq] at falls
    have inherited := Std.le_trans abs_sum_le (sum_le_sum (l := N.reads N.touching a v)
      fun b read => ih t (Nat.lt_succ_self t) b _ (mem_touching.mp (List.mem_of_mem_erase read))
        (by have := falls b read; omega))
    rw [sum_sub] at inherited
    have fetched := c.slot_near (c.run_holds t) pair (sender_mem (v := v))
    have step := c.mlp_near (c.run_holds t) mem pair
    obtain ⟨l01, l10, l11⟩ := c.logs_near mem pair
    replace composed := ofRat_le (K := K) composed
    simp only [Hints.composed, ofRat_add, ofRat_mul, ofRat_sum, c.tables_eq] at composed
    rw [logOdds_round_pair pos c.positive mem pair]
    rw [← reads] at fetched
    dsimp only
    clear ih checks falls pos fixed nonneg late ranked c
    have read : |N.slot M (N.run M e t) a ((N.get a).sender v) -
        ∑ b ∈ (N.reads N.touching a v), logOdds (μ b ((N.get a).sender v))| ≤
        ofRat (H.leaked N ((N.get a).sender v)) +
          ∑ b ∈ (N.reads N.touching a v), ofRat (H.note N b ((N.get a).sender v)).error := by
      clear step l01 l10 l11 composed
      grind
    have slope := Std.le_trans (abs_exactStep_sub_le (t := (N.get a).logs v) (Std.le_refl _) read)
      (mul_le_mul_of_nonneg_right (le_tanhAbove (q := |(H.note N a v).logs.l11 -
        (H.note N a v).logs.l10 - (H.note N a v).logs.l01| + 3 * logError) (by
          simp only [ofRat_add, ofRat_mul, ofRat_sub, ofRat_abs, ofRat_ofNat]
          rw [abs_le] at l01 l10 l11
          clear step composed read fetched inherited
          grind)) (Std.le_trans (abs_nonneg _) read))
    clear l01 l10 l11 read fetched inherited
    rw [abs_le] at step slope ⊢
    grind
  next single =>
    rw [logOdds_round_single c.positive mem single, AddCommGroup.sub_self,
      abs_of_nonneg (Std.le_refl _)]
    exact ofRat_nonneg nonneg

/-- The ranks show that the graph is a forest, so the final messages give the true marginals. -/
theorem output_near [Complete K] (v : Fin V) :
    |N.output M e rounds v - (N.graph e).marginal v 1| ≤ ofRat (H.bound N v) := by
  have trails := trailsAtMost (N := N) (rank := fun a v => (H.note N a v).rank) (R := rounds + 1)
    (fun a v mem => Nat.lt_succ_of_le (c.message a v mem).2.2.2.1)
    fun a v mem pair => c.tables_eq ▸ ((c.message a v mem).2.2.2.2 pair).2.2.2.2.2
  have forest : (N.graph e).IsForest := trails.acyclic Adjacent.symm
  have live : (N.graph e).Live := FactorGraph.live_of_pos (fun _ => Nat.two_pos) c.positive
  have proper : (N.graph e).Proper := ⟨live.table_nonneg, sum_pos_of_pos (i := fun _ => 0)
    (FactorGraph.mem_joint.mpr live.states_pos) fun _ _ => prod_pos fun _ _ => c.positive ..⟩
  have pos (a v mem) := (live.messages_near (rounds + 2) a v mem).left_pos
  rw [← belief_eq_marginal (t := rounds + 2) forest proper trails.pathsAtMost (Nat.le_refl _) v
    Nat.one_lt_two, FactorGraph.belief, beliefFrom_eq pos]
  refine Std.le_trans (abs_sigmoid_sub_le (Std.le_refl _)) (le_tanhAbove ?_)
  rw [← sum_sub, ofRat_sum, c.tables_eq]
  exact Std.le_trans abs_sum_le (sum_le_sum fun a touches =>
    have mem := mem_touching.mp touches
    c.run_near pos (FactorGraph.messages_settled forest trails.pathsAtMost (Nat.le_refl _)) rounds
      a v mem (c.message a v mem).2.2.2.1)

end Checked

/-- If the checks pass, then for all likelihoods in range, the model's probability for each variable
after that many rounds is within the tolerance of the true marginal. -/
theorem within_of_hints [Complete K] (table : ∀ i < 768, Tabulates T i) (H : Hints)
    (count top bottom : Nat) (counted : N.length ≤ count) (model : H.SuitModel M)
    (graph : H.SuitGraph N) (bounded : ∀ v ∈ List.finRange V, H.bound N v ≤ (top : Rat) / bottom)
    (tables : ∀ k < count, H.SuitTable M N T rounds k) (e : Fin N.length → K)
    (allowed : ∀ a, (N.get a).Allows (e a)) (v : Fin V) :
    |N.output M e rounds v - (N.graph e).marginal v 1| ≤ OfNat.ofNat top / OfNat.ofNat bottom := by
  have le := ofRat_le (K := K) (bounded v (List.mem_finRange v))
  rw [ofRat_div, ofRat_natCast, ofRat_natCast, ← Semiring.ofNat_eq_natCast,
    ← Semiring.ofNat_eq_natCast] at le
  exact Std.le_trans (Checked.output_near
    ⟨table, model, graph, fun a => tables a (by omega) a.isLt, allowed⟩ v) le

end BPVerify.Looped
