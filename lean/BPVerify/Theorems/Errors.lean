import BPVerify.Errors.FixedPoint
import BPVerify.Theorems.SumProduct

/-!
# Errors in messages compose, and where they shrink, loopy sum-product converges

Variables have any number of states, and factors any arity.
-/

namespace BPVerify

open FactorGraph

variable {K : Type} [ExpField K] {V F d t s : Nat} {G : FactorGraph K V F} {v : Fin V}
  {κ w : PerEdge K V F} {rate : K}

/-- No message amplifies the errors of those that it reads, even if its table has zeros. -/
theorem slopes_one (live : G.Live) : G.Slopes fun _ _ => 1 :=
  fun _ _ mem => ⟨Lean.Grind.OrderedRing.zero_le_one, fun _ _ => live.slopeAt_one mem⟩

/-- A message whose table has spread Δ shrinks them by Birkhoff's coefficient tanh(Δ/4). Each edge
may use that slope, or 1, or anything greater. -/
theorem slopes_of_spread [Complete K] (live : G.Live)
    (each : ∀ a, ∀ v ∈ G.scope a, 1 ≤ κ a v ∨ ∃ Δ, G.SpreadAtMost a v Δ ∧ quarterTanh Δ ≤ κ a v) :
    G.Slopes κ := fun a v mem => by
  obtain ⟨least, nonneg, le, slope⟩ :
      ∃ least, 0 ≤ least ∧ least ≤ κ a v ∧ ∀ μ ν, G.SlopeAt μ ν a v least := by
    obtain one | ⟨Δ, spread, le⟩ := each a v mem
    · exact ⟨1, (slopes_one live a v mem).1, one, (slopes_one live a v mem).2⟩
    · have zeros : (fun _ => 0) ∈ G.joint := mem_joint.mpr live.states_pos
      exact ⟨_, quarterTanh_nonneg ((spread _ zeros _ zeros).nonneg (live.states_pos v)), le,
        fun _ _ => live.slopeAt_of_spread mem spread⟩
  refine ⟨Std.le_trans nonneg le, fun μ ν e near => (slope μ ν e near).mono ?_⟩
  exact mul_le_mul_of_nonneg_right le (sum_nonneg fun u _ =>
    (near.toFactor a u).nonneg (live.states_pos u))

section Rule

variable {rule : Nat → Messages K V F → Messages K V F} {range : Nat → Messages K V F → Prop}
  {ε : Nat → PerEdge K V F}

/-- Take any rule for messages, and for each round a range that the rule never leaves. If on that
range each of its steps is within ε of sum-product's, then after t rounds each message is within the
bound that the recursion `e(edge) = ε(edge) + κ(edge) · Σ e(incoming)` computes. -/
theorem messages_error_le (slopes : G.Slopes κ) (start : range 0 fun _ _ _ => 1)
    (stays : ∀ i μ, range i μ → range (i + 1) (rule i μ))
    (accurate : ∀ i μ, range i μ → G.Near (ε i) (rule i μ) (G.round μ)) (t : Nat) :
    G.Near (G.errorBound ε (fun _ => κ) t) (runRule rule t) (G.messages t) := by
  have inside (i : Nat) : range i (runRule rule i) := by
    induction i with
    | zero => exact start
    | succ i ih => exact stays i _ ih
  exact near_errorBound (run := runRule rule) .flat (fun i _ => accurate i _ (inside i))
    fun _ _ a v mem => (slopes a v mem).2 _ _

/-- So each probability of each belief is within tanh(Σe/4) of that of t rounds of sum-product,
where the sum is over the variable's messages. This holds on any graph, loops included. -/
theorem belief_error_le (slopes : G.Slopes κ) (start : range 0 fun _ _ _ => 1)
    (stays : ∀ i μ, range i μ → range (i + 1) (rule i μ))
    (accurate : ∀ i μ, range i μ → G.Near (ε i) (rule i μ) (G.round μ)) (state : s < G.states v) :
    |G.beliefFrom (runRule rule t) v s - G.belief t v s| ≤
      G.beliefError (G.errorBound ε (fun _ => κ) t) v :=
  (messages_error_le slopes start stays accurate t).abs_beliefFrom_sub_le state

/-- On a forest of diameter at most d, after t ≥ d/2 rounds, the same bound holds against the true
marginals. -/
theorem marginal_error_le (forest : G.IsForest) (proper : G.Proper) (diameter : G.DiameterAtMost d)
    (enough : d ≤ 2 * t) (slopes : G.Slopes κ) (start : range 0 fun _ _ _ => 1)
    (stays : ∀ i μ, range i μ → range (i + 1) (rule i μ))
    (accurate : ∀ i μ, range i μ → G.Near (ε i) (rule i μ) (G.round μ)) (state : s < G.states v) :
    |G.beliefFrom (runRule rule t) v s - G.marginal v s| ≤
      G.beliefError (G.errorBound ε (fun _ => κ) t) v := by
  rw [← belief_eq_marginal forest proper diameter enough v state]
  exact belief_error_le slopes start stays accurate state

/-- Bounds that one step of the recursion does not exceed hold at every depth. -/
theorem errorBound_le_of_step {b : PerEdge K V F} (slopes : G.Slopes κ) (nonneg : ∀ a v, 0 ≤ b a v)
    (closed : ∀ i a, ∀ v ∈ G.scope a, errorStep (ε i a v) (κ a v) (G.incoming b a v) ≤ b a v)
    (t : Nat) : ∀ a, ∀ v ∈ G.scope a, G.errorBound ε (fun _ => κ) t a v ≤ b a v := by
  induction t with
  | zero => exact fun a v _ => nonneg a v
  | succ t ih =>
    intro a v mem
    have := mul_le_mul_of_nonneg_left (incoming_le (a := a) (v := v) ih) (slopes a v mem).1
    refine Std.le_trans ?_ (closed t a v mem)
    simp only [errorBound, errorStep]
    clear ih closed nonneg
    grind

/-- Where the recursion contracts and each step's error is at most R times its weight, each
message's error is at most R/(1 − rate) times its weight, whatever the size and the depth. With all
weights 1, the condition is that κ times the number of messages read is at most the rate. -/
theorem errorBound_le_of_contracts (contracts : G.Contracts κ w rate) {R : K} (nonneg : 0 ≤ R)
    (small : ∀ i a, ∀ v ∈ G.scope a, ε i a v ≤ R * w a v) (t : Nat) :
    ∀ a, ∀ v ∈ G.scope a, G.errorBound ε (fun _ => κ) t a v ≤ fixedPointError R rate * w a v := by
  have gap : 0 < 1 - rate := by have := contracts.rate_lt_one; grind
  have bound : 0 ≤ fixedPointError R rate := div_nonneg nonneg gap
  have balance : fixedPointError R rate * (1 - rate) = R := div_mul_cancel R gap
  refine errorBound_le_of_step contracts.slopes
    (fun a v => mul_nonneg bound (Std.le_of_lt (contracts.weight_pos a v))) (fun i a v mem => ?_) t
  have own := balance ▸ small i a v mem
  have inherited := mul_le_mul_of_nonneg_left (contracts.shrinks a v mem) bound
  rw [errorStep, incoming_mul]
  clear small
  grind

end Rule

variable [Complete K] {μ ν : Messages K V F}

/-- Where the recursion contracts, sum-product has a fixed point, on any graph. -/
theorem exists_fixedPoint_of_contracts (live : G.Live) (contracts : G.Contracts κ w rate) :
    ∃ μ, G.IsFixedPoint μ := contracts.exists_fixedPoint live

/-- It has only one with positive messages. -/
theorem fixedPoint_unique (live : G.Live) (contracts : G.Contracts κ w rate)
    (first : G.IsFixedPoint μ) (second : G.IsFixedPoint ν) {a : Fin F} (mem : v ∈ G.scope a)
    (state : s < G.states v) : μ a v s = ν a v s := by
  have same : G.Apart w 0 μ ν := by
    simpa [fixedPointError] using
      contracts.apart_fixedPoint second (Std.le_refl _) first.apart.symm
  rw [← (first a v mem s state).2, ← (second a v mem s state).2]
  exact live.round_eq_of_close (Near.trans same same.symm) (Near.trans same.symm same) mem
    ((contracts.round (Std.le_refl _) same a v mem).mono (by simp [Std.le_refl])) state

omit [Complete K] in
/-- The messages of loopy sum-product approach it geometrically, at the rate of the contraction. -/
theorem messages_approach_fixedPoint (live : G.Live) (contracts : G.Contracts κ w rate)
    (fixed : G.IsFixedPoint μ) :
    ∃ R, 0 ≤ R ∧ ∀ t : Nat, G.Near (fun a v => rate ^ t * R * w a v) (G.messages t) μ := by
  obtain ⟨R, nonneg, start⟩ :=
    contracts.exists_apart (live.messages_near 0) (fixed.apart (w := w)).symm
  exact ⟨R, nonneg, contracts.runs_approach (first := G.messages) (second := fun _ => μ)
    nonneg start (fun _ => rfl) fun _ => fixed.apart⟩

/-- So its beliefs converge to those of the fixed point. On a loop these are not the marginals. -/
theorem belief_converges (live : G.Live) (contracts : G.Contracts κ w rate)
    (fixed : G.IsFixedPoint μ) (state : s < G.states v) {δ : K} (pos : 0 < δ) :
    ∃ T, ∀ t, T ≤ t → |G.belief t v s - G.beliefFrom μ v s| ≤ δ := by
  obtain ⟨R, nonneg, approach⟩ := messages_approach_fixedPoint live contracts fixed
  have total : 0 ≤ R * ∑ a ∈ (G.factorsOf v), w a v :=
    mul_nonneg nonneg (sum_nonneg fun a _ => Std.le_of_lt (contracts.weight_pos a v))
  obtain ⟨T, small⟩ := exists_pow_mul_le contracts.rate_lt_one
    (R * ∑ a ∈ (G.factorsOf v), w a v) pos
  refine ⟨T, fun t late => ?_⟩
  calc |G.belief t v s - G.beliefFrom μ v s|
      ≤ G.beliefError (fun a v => rate ^ t * R * w a v) v :=
        (approach t).abs_beliefFrom_sub_le state
    _ = quarterTanh (rate ^ t * (R * ∑ a ∈ (G.factorsOf v), w a v)) := by
        rw [beliefError, ← mul_sum, mul_assoc]
    _ ≤ rate ^ t * (R * ∑ a ∈ (G.factorsOf v), w a v) :=
        quarterTanh_le_self (mul_nonneg (pow_nonneg contracts.rate_nonneg t) total)
    _ ≤ rate ^ T * (R * ∑ a ∈ (G.factorsOf v), w a v) := mul_le_mul_of_nonneg_right
        (pow_le_pow_of_le_one contracts.rate_nonneg (Std.le_of_lt contracts.rate_lt_one) late) total
    _ ≤ δ := small

/-- Take any positive messages, however they were found. If one round moves each by at most R times
its weight, their beliefs are within this bound of the fixed point's. -/
theorem belief_near_fixedPoint (contracts : G.Contracts κ w rate) (fixed : G.IsFixedPoint ν) {R : K}
    (nonneg : 0 ≤ R) (residual : G.Near (fun a v => R * w a v) μ (G.round μ))
    (state : s < G.states v) : |G.beliefFrom μ v s - G.beliefFrom ν v s| ≤
      G.beliefError (fun a v => fixedPointError R rate * w a v) v :=
  Near.abs_beliefFrom_sub_le (contracts.apart_fixedPoint fixed nonneg residual) state

end BPVerify
