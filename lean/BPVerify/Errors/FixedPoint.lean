import BPVerify.Errors.Slopes

/-! # Banach's argument, for rounds of sum-product whose error recursion contracts -/

namespace BPVerify.FactorGraph

variable {K : Type} [ExpField K] {V F : Nat} {G : FactorGraph K V F} {μ ν ξ : Messages K V F}
  {κ w : PerEdge K V F} {rate R R' : K}

/-- Each message is within `R` times its weight. -/
def Apart (G : FactorGraph K V F) (w : PerEdge K V F) (R : K) (μ ν : Messages K V F) : Prop :=
  G.Near (fun a v => R * w a v) μ ν

theorem Apart.symm (h : G.Apart w R μ ν) : G.Apart w R ν μ := Near.symm h

theorem Apart.trans (h : G.Apart w R μ ν) (h' : G.Apart w R' ν ξ) : G.Apart w (R + R') μ ξ :=
  (Near.trans h h').mono fun _ _ _ => by grind

theorem IsFixedPoint.apart (fixed : G.IsFixedPoint μ) : G.Apart w 0 (G.round μ) μ :=
  fun a v mem => ((Close.refl fun s lt => (fixed a v mem s lt).1).congr
    (fun s lt => (fixed a v mem s lt).2) fun _ _ => rfl).mono (by simp [Std.le_refl])

/-- A round's messages are normalised, so at distance zero they are equal. -/
theorem Live.round_eq_of_close (live : G.Live) {e e' : PerEdge K V F} (hμ : G.Near e μ μ)
    (hν : G.Near e' ν ν) {a : Fin F} {v : Fin V} (mem : v ∈ G.scope a)
    (close : Close (G.states v) 0 (G.round μ a v) (G.round ν a v)) {s : Nat} (lt : s < G.states v) :
    G.round μ a v s = G.round ν a v s := by
  rw [← normalise_of_total_one (w := G.round μ a v) (sum_normalise (live.round_pos hμ mem s lt)),
    ← normalise_of_total_one (w := G.round ν a v) (sum_normalise (live.round_pos hν mem s lt))]
  exact close.normalise_eq lt

namespace Contracts

variable (h : G.Contracts κ w rate)
include h

theorem mono (apart : G.Apart w R μ ν) (le : R ≤ R') : G.Apart w R' μ ν :=
  Near.mono apart fun a v _ => mul_le_mul_of_nonneg_right le (Std.le_of_lt (h.weight_pos a v))

theorem round (nonneg : 0 ≤ R) (apart : G.Apart w R μ ν) :
    G.Apart w (rate * R) (G.round μ) (G.round ν) := fun a v mem => by
  refine ((h.slopes a v mem).2 μ ν _ apart).mono ?_
  have := mul_le_mul_of_nonneg_left (h.shrinks a v mem) nonneg
  rw [incoming_mul]
  grind

/-- Positive messages are a finite distance apart. -/
theorem exists_apart {e e' : PerEdge K V F} {μ' ν' : Messages K V F} (hμ : G.Near e μ μ')
    (hν : G.Near e' ν ν') : ∃ R, 0 ≤ R ∧ G.Apart w R μ ν := by
  obtain ⟨R, nonneg, all⟩ := exists_common_bound
    (l := (List.finRange F).flatMap fun a => (G.scope a).map (a, ·))
    (P := fun edge R => Close (G.states edge.2) (R * w edge.1 edge.2) (μ edge.1 edge.2)
      (ν edge.1 edge.2))
    (fun _ _ _ le close =>
      close.mono (mul_le_mul_of_nonneg_right le (Std.le_of_lt (h.weight_pos ..))))
    fun ⟨a, v⟩ edge => by
      have mem : v ∈ G.scope a := by simpa using edge
      obtain ⟨d, close⟩ := Close.exists_of_pos (hμ a v mem).left_pos (hν a v mem).left_pos
      exact ⟨d / w a v, by rwa [div_mul_cancel _ (h.weight_pos a v)]⟩
  exact ⟨R, nonneg, fun a v mem => all (a, v) (by simpa using mem)⟩

/-- Two runs of sum-product approach each other geometrically. -/
theorem runs_approach {first second : Nat → Messages K V F} (nonneg : 0 ≤ R)
    (start : G.Apart w R (first 0) (second 0))
    (left : ∀ t, first (t + 1) = G.round (first t))
    (right : ∀ t, G.Apart w 0 (G.round (second t)) (second (t + 1))) (t : Nat) :
    G.Apart w (rate ^ t * R) (first t) (second t) := by
  induction t with
  | zero => exact h.mono start (by grind)
  | succ t ih =>
    rw [left, pow_succ, mul_assoc, ← add_zero (rate * _)]
    exact (h.round (mul_nonneg (pow_nonneg h.rate_nonneg t) nonneg) ih).trans (right t)

variable [Complete K]

theorem apart_of_limit (each : ∀ t : Nat, G.Apart w (R + rate ^ t * R') μ ν) : G.Apart w R μ ν :=
  fun a v mem => .of_forall_add fun δ pos => by
    obtain ⟨t, small⟩ := exists_pow_mul_le h.rate_lt_one (R' * w a v) pos
    exact (each t a v mem).mono (by clear each; grind)

/-- Messages that one round moves by `R` are within `R / (1 - rate)` of any fixed point. -/
theorem apart_fixedPoint (fixed : G.IsFixedPoint ν) (nonneg : 0 ≤ R)
    (residual : G.Apart w R μ (G.round μ)) : G.Apart w (fixedPointError R rate) μ ν := by
  obtain ⟨R', nonneg', start⟩ := h.exists_apart residual (fixed.apart (w := w)).symm
  have gap : 0 < 1 - rate := by have := h.rate_lt_one; grind
  have bound : 0 ≤ fixedPointError R rate := div_nonneg nonneg gap
  have balance : fixedPointError R rate * (1 - rate) = R := div_mul_cancel R gap
  refine h.apart_of_limit (R' := R') fun t => ?_
  induction t with
  | zero => exact h.mono start (by grind)
  | succ t ih =>
    have := mul_nonneg (pow_nonneg h.rate_nonneg t) nonneg'
    refine h.mono ((residual.trans (h.round (by grind) ih)).trans fixed.apart) ?_
    rw [pow_succ]
    generalize rate ^ t = power
    grind

/-- The log-odds of each message against its first state converge, so the messages have a limit. -/
theorem exists_limit_messages (live : G.Live) :
    ∃ limit R, 0 ≤ R ∧ ∀ t : Nat, G.Apart w (rate ^ t * R) (G.messages t) limit := by
  obtain ⟨R, nonneg, start⟩ := h.exists_apart (live.messages_near 1) (live.messages_near 0)
  have steps := h.runs_approach (first := fun t => G.messages (t + 1)) (second := G.messages)
    nonneg start (fun _ => rfl) fun t => (live.messages_near (t + 1)).mono (by simp [Std.le_refl])
  have gap : 0 < 1 - rate := by have := h.rate_lt_one; grind
  obtain ⟨total, bound, balance⟩ : ∃ total, 0 ≤ total ∧ total * (1 - rate) = R :=
    ⟨_, div_nonneg nonneg gap, div_mul_cancel R gap⟩
  have converges (a v s) : ∃ limit, v ∈ G.scope a → s < G.states v → ∀ t : Nat,
      |log (G.messages t a v s) - log (G.messages t a v 0) - limit| ≤ rate ^ t * total * w a v := by
    by_cases edge : v ∈ G.scope a ∧ s < G.states v
    · refine (exists_limit (x := fun t => log (G.messages t a v s) - log (G.messages t a v 0))
        (budget := fun t => rate ^ t * total * w a v) (fun t => mul_nonneg (mul_nonneg
        (pow_nonneg h.rate_nonneg t) bound) (Std.le_of_lt (h.weight_pos a v))) fun t => ?_).imp
        fun _ close _ _ => close
      have up := (steps t a v edge.1).le s edge.2 0 (live.states_pos v)
      have down := (steps t a v edge.1).le 0 (live.states_pos v) s edge.2
      simp only [← balance, pow_succ] at up down ⊢
      generalize rate ^ t = power at up down
      clear steps balance
      grind
    · exact ⟨0, fun mem lt => (edge ⟨mem, lt⟩).elim⟩
  refine ⟨fun a v s => exp (converges a v s).choose, 2 * total, by clear steps converges; grind,
    fun t a v mem => ⟨(live.messages_near t a v mem).left_pos, fun _ _ => exp_pos _,
      fun r hr s hs => ?_⟩⟩
  have first := (converges a v r).choose_spec mem hr t
  have second := (converges a v s).choose_spec mem hs t
  simp only [log_exp]
  generalize (converges a v r).choose = x at first
  generalize (converges a v s).choose = y at second
  generalize rate ^ t = power at first second
  clear converges steps balance
  grind

theorem exists_fixedPoint (live : G.Live) : ∃ μ, G.IsFixedPoint μ := by
  obtain ⟨limit, R, nonneg, approach⟩ := h.exists_limit_messages live
  have still : G.Apart w 0 (G.round limit) limit := by
    refine h.apart_of_limit (R' := 2 * rate * R) fun t => ?_
    have next := h.round (mul_nonneg (pow_nonneg h.rate_nonneg t) nonneg) (approach t)
    refine h.mono (next.symm.trans (approach (t + 1))) ?_
    rw [pow_succ]
    generalize rate ^ t = power
    clear approach
    grind
  refine ⟨G.round limit, fun a v mem s lt => ⟨(still a v mem).left_pos s lt, ?_⟩⟩
  exact live.round_eq_of_close (Near.trans still still.symm) (Near.trans still.symm still) mem
    ((h.round (Std.le_refl _) still a v mem).mono (by simp [Std.le_refl])) lt

end Contracts
end BPVerify.FactorGraph
