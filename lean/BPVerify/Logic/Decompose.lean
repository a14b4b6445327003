import BPVerify.Logic.Cascade

/-!
# From automata to formulas

In a partially ordered automaton, once says which states have been entered and left. For a
counter-free one, the induction is on the states: a step that moves anything misses some state `m`,
so the run is cut at the steps that miss `m`. Between them there are fewer kinds of step, and
across them there are fewer states.
-/

namespace BPVerify.Logic

variable {α β σ : Type}

namespace Automaton

/-- The same automaton, with an end-of-string token that changes nothing. -/
abbrev outer (A : Automaton β) : Automaton (Option β) :=
  ⟨A.State, A.listed, A.start, fun q a => a.elim q (A.step q)⟩

/-- The run is in `q` if it has entered `q`, and has met no letter since that leaves it. -/
theorem PartiallyOrdered.definable [DecidableEq α] [Listed α] {A : Automaton α}
    (ordered : A.PartiallyOrdered) (q : A.State) :
    Definable .leftmost fun w i => A.state w i = q := by
  obtain ⟨rank, up⟩ := ordered
  induction same : rank q using Nat.strongRecOn generalizing q with | _ n ih =>
  subst same
  let entered (w : Nat → α) (i : Nat) : Prop := A.start = q ∨ ∃ j, j < i ∧
    ∃ p, p ∈ A.listed.all.filter (rank · < rank q) ∧ A.state w j = p ∧ A.step p (w j) = q
  have enters : Definable .leftmost entered := (Definable.const _).or <| .once <| .any _ fun p h =>
    (ih _ (by simpa using (List.mem_filter.mp h).2) p rfl).and
      (Tracked.letter.test (A.step p · = q))
  refine (enters.and (enters.and (Tracked.letter.test (A.step q · ≠ q))).once.not).congr
    fun w i => ?_
  have next (i) : entered w (i + 1) ↔
      entered w i ∨ rank (A.state w i) < rank q ∧ A.step (A.state w i) (w i) = q := by
    simp only [entered, Nat.exists_lt_succ_right, List.mem_filter, A.listed.mem_all]
    clear ih enters
    grind
  have first : entered w 0 ↔ A.start = q := by simp [entered]
  clear ih enters
  clear_value entered
  suffices (entered w i → A.state w i = q ∨ rank q < rank (A.state w i)) ∧
      (A.state w i = q → entered w i) ∧
      ((∃ j, j < i ∧ entered w j ∧ A.step q (w j) ≠ q) ↔ entered w i ∧ A.state w i ≠ q) by
    rw [this.2.2]
    clear next up
    grind
  induction i with
  | zero => simp +contextual [state, first]
  | succ i ih =>
    have := up (A.state w i) (w i)
    rw [Nat.exists_lt_succ_right, ih.2.2, next, state]
    obtain ⟨_, _, -⟩ := ih
    clear next up first
    grind

end Automaton

/-- The state before position `i`, from `start`, if position `j` applies `step j`. -/
def orbit (step : Nat → σ → σ) (start : σ) : Nat → σ
  | 0 => start
  | i + 1 => step i (orbit step start i)

/-- A monoid of aperiodic maps that has all constants. -/
structure Resets (M : (σ → σ) → Prop) : Prop where
  id : M fun q => q
  const : ∀ r, M fun _ => r
  comp : ∀ {f g}, M f → M g → M fun q => g (f q)
  aperiodic : ∀ {f}, M f → Aperiodic f

private theorem Aperiodic.fixes {f : σ → σ} (h : Aperiodic f) {Q : List σ}
    (onto : ∀ m, m ∈ Q → ∃ q, q ∈ Q ∧ f q = m) : ∀ q, q ∈ Q → f q = q := by
  have image (n : Nat) : ∀ m, m ∈ Q → ∃ q, iterate f n q = m := by
    induction n with
    | zero => exact fun m _ => ⟨m, rfl⟩
    | succ n ih =>
      intro m within
      obtain ⟨p, hp, rfl⟩ := onto m within
      exact (ih p hp).imp fun _ => congrArg f
  intro q within
  obtain ⟨n, settled⟩ := h
  obtain ⟨p, rfl⟩ := image n q within
  exact settled p

variable [DecidableEq α] {M : (σ → σ) → Prop} {Q : List σ} {step : (Nat → α) → Nat → σ → σ}

/-- Steps in `M` that keep to the states `Q`, and that formulas describe. -/
structure System (M : (σ → σ) → Prop) (Q : List σ) (step : (Nat → α) → Nat → σ → σ) : Prop where
  mem : ∀ w i, M (step w i)
  closed : ∀ w i q, q ∈ Q → step w i q ∈ Q
  says : ∀ p, p ∈ Q → ∀ q, Definable .rightmost fun w i => step w i p = q

/-- Formulas say where every run of every such system is. -/
def Solved (α : Type) [DecidableEq α] (M : (σ → σ) → Prop) (Q : List σ) : Prop :=
  ∀ step : (Nat → α) → Nat → σ → σ, System M Q step → ∀ p, p ∈ Q → ∀ q,
    Definable .rightmost fun w i => orbit (step w) p i = q

private theorem System.orbit_mem (S : System M Q step) {p : σ} (h : p ∈ Q) (w : Nat → α) (i : Nat) :
    orbit (step w) p i ∈ Q := by
  induction i with
  | zero => exact h
  | succ i ih => exact S.closed w i _ ih

private theorem split_on {f : (Nat → α) → Nat → σ} {P : σ → (Nat → α) → Nat → Prop}
    (within : ∀ w i, f w i ∈ Q) (says : ∀ q, Definable .rightmost fun w i => f w i = q)
    (each : ∀ q, q ∈ Q → Definable .rightmost (P q)) :
    Definable .rightmost fun w i => P (f w i) w i :=
  (Definable.any Q fun q h => (says q).and (each q h)).congr fun w i =>
    ⟨fun ⟨_, _, same, p⟩ => same ▸ p, fun p => ⟨_, within w i, rfl, p⟩⟩

/-- If each step keeps the state or resets it, since finds the last reset. -/
private theorem System.flipFlop (S : System M Q step)
    (kinds : ∀ w i, (∀ q, q ∈ Q → step w i q = q) ∨ ∃ r, ∀ q, q ∈ Q → step w i q = r)
    {p : σ} (hp : p ∈ Q) (q : σ) : Definable .rightmost fun w i => orbit (step w) p i = q := by
  let moves (w : Nat → α) (i : Nat) : Prop := ∃ r, r ∈ Q ∧ ¬ step w i r = r
  have says : Definable .rightmost moves := .any Q fun r h => (S.says r h r).not
  refine ((says.not.since (says.and (S.says p hp q))).or
    (says.once.not.and (.const (p = q)))).congr fun w i => ?_
  induction i with
  | zero => simp [orbit]
  | succ i ih =>
    have within := S.orbit_mem hp w i
    have : (moves w i → orbit (step w) p (i + 1) = step w i p) ∧
        (¬ moves w i → orbit (step w) p (i + 1) = orbit (step w) p i) := by
      have := kinds w i
      simp only [moves, orbit]
      clear ih says kinds S
      grind
    clear says kinds S within
    clear_value moves
    simp only [Nat.exists_lt_succ_right, Nat.forall_lt_succ_right]
    by_cases now : moves w i
    · rw [this.1 now]
      clear ih this
      grind
    · rw [this.2 now, ← ih]
      clear ih this
      grind

open Classical in
private theorem System.cut (monoid : Resets M) (missed : List σ)
    (fewer : ∀ m, m ∈ Q → Solved α M (Q.filter (· ≠ m))) (part : ∀ m, m ∈ missed → m ∈ Q)
    (S : System M Q step)
    (kinds : ∀ w i, ((∀ q, q ∈ Q → step w i q = q) ∨ ∃ r, ∀ q, q ∈ Q → step w i q = r) ∨
      ∃ m, m ∈ missed ∧ ¬ ∃ q, q ∈ Q ∧ step w i q = m)
    {p : σ} (hp : p ∈ Q) (q : σ) : Definable .rightmost fun w i => orbit (step w) p i = q := by
  induction missed generalizing step q with
  | nil => exact S.flipFlop (by simpa using kinds) hp q
  | cons m rest ih =>
    by_cases other : ∃ r, r ∈ Q.filter (· ≠ m)
    case neg =>
      have only (r) (h : r ∈ Q) : r = m := byContradiction fun ne => other ⟨r, by simp [h, ne]⟩
      exact S.flipFlop (fun w i => .inr ⟨m, fun r h => only _ (S.closed w i r h)⟩) hp q
    obtain ⟨first, hfirst⟩ := other
    have sub {r} (h : r ∈ Q.filter (· ≠ m)) : r ∈ Q := (List.mem_filter.mp h).1
    let hits (w : Nat → α) (i : Nat) : Prop := ∃ q, q ∈ Q ∧ step w i q = m
    have says : Definable .rightmost hits := .any Q fun r h => S.says r h m
    -- the run, had the last cut led to `r`
    let between (r : σ) (w : Nat → α) (i : Nat) : σ → σ := if hits w i then step w i else fun _ => r
    have B {r} (hr : r ∈ Q) : System M Q (between r) := by
      refine ⟨fun w i => ?_, fun w i x hx => ?_, fun x hx y =>
        ((says.and (S.says x hx y)).or (says.not.and (.const (r = y)))).congr fun w i => ?_⟩
      all_goals by_cases h : hits w i <;> simp [between, S.mem, S.closed, monoid.const, *]
    have inner {r} (hr : r ∈ Q) := ih (fun x h => part x (by simp [h])) (B hr) fun w i => by
      by_cases h : hits w i
      · simp only [between, if_pos h]
        refine (kinds w i).imp_right fun ⟨x, mem, misses⟩ => ⟨x, ?_, misses⟩
        exact (List.mem_cons.mp mem).resolve_left fun same => misses (same ▸ h)
      · exact .inl (.inr ⟨r, by simp [between, h]⟩)
    have mem (w i) : M fun r => orbit (between r w) p i := by
      induction i with
      | zero => exact monoid.const p
      | succ i ih =>
        by_cases h : hits w i <;> simp only [orbit, between, h, if_true, if_false]
        · exact monoid.comp ih (S.mem w i)
        · exact monoid.id
    -- the state just after the last cut
    let across (w : Nat → α) (i : Nat) (r : σ) : σ :=
      if hits w i then r else step w i (orbit (between r w) p i)
    have C : System M (Q.filter (· ≠ m)) across := by
      refine ⟨fun w i => ?_, fun w i r hr => ?_, fun r hr y =>
        ((says.and (.const (r = y))).or (says.not.and (split_on ((B (sub hr)).orbit_mem hp)
          (inner (sub hr)) fun x hx => S.says x hx y))).congr fun w i => ?_⟩
      all_goals by_cases h : hits w i <;> simp only [across, h, if_true, if_false]
      · exact monoid.id
      · exact monoid.comp (mem w i) (S.mem w i)
      · exact hr
      · have within := (B (sub hr)).orbit_mem hp w i
        simpa using ⟨S.closed w i _ within, fun same => h ⟨_, within, same⟩⟩
      · simp
      · simp
    have whole (w i) : orbit (between (orbit (across w) first i) w) p i = orbit (step w) p i := by
      induction i with
      | zero => rfl
      | succ i ih =>
        rw [orbit, orbit, orbit, ← ih]
        generalize orbit (across w) first i = r
        by_cases h : hits w i <;> simp only [across, between, h, if_true, if_false]
    exact (split_on (C.orbit_mem hfirst) (fewer m (part m (by simp)) _ C first hfirst)
      fun r hr => inner (sub hr) q).congr fun w i => by rw [whole]

theorem Resets.solved (monoid : Resets M) (Q : List σ) : Solved α M Q := by
  classical
  induction same : Q.length using Nat.strongRecOn generalizing Q with | _ n ih =>
  subst same
  refine fun step S p hp q => S.cut monoid Q (fun m h => ih _ ?_ _ rfl) (fun _ h => h)
    (fun w i => ?_) hp q
  · exact List.length_filter_lt_length_iff_exists.mpr ⟨m, h, by simp⟩
  · by_cases onto : ∀ m, m ∈ Q → ∃ q, q ∈ Q ∧ step w i q = m
    · exact .inl (.inl ((monoid.aperiodic (S.mem w i)).fixes onto))
    · exact .inr (by simpa using onto)

theorem Automaton.CounterFree.definable [DecidableEq β] [Listed β] {A : Automaton β}
    (free : A.CounterFree) (q : A.State) :
    Definable .rightmost fun w i => A.outer.state w i = q := by
  have monoid : Resets fun f => (∃ s, f = A.read s) ∨ ∃ r, f = fun _ => r := by
    refine ⟨.inl ⟨[], rfl⟩, fun r => .inr ⟨r, rfl⟩, ?_, ?_⟩
    · rintro _ _ (⟨s, rfl⟩ | ⟨r, rfl⟩) (⟨t, rfl⟩ | ⟨r', rfl⟩)
      · exact .inl ⟨s ++ t, funext fun _ => (read_append ..).symm⟩
      all_goals exact .inr ⟨_, rfl⟩
    · rintro _ (⟨s, rfl⟩ | ⟨r, rfl⟩)
      · exact free s
      · exact ⟨1, fun _ => rfl⟩
  refine (monoid.solved A.listed.all (fun w i q => A.outer.step q (w i))
    ⟨fun w i => .inl ⟨(w i).toList, by cases w i <;> rfl⟩, fun _ _ _ _ => A.listed.mem_all _,
      fun p _ q => Tracked.letter.test (A.outer.step p · = q)⟩
    A.start (A.listed.mem_all _) q).congr fun w i => iff_of_eq (congrArg (· = q) ?_)
  induction i with
  | zero => rfl
  | succ i ih => rw [orbit, ih]; rfl

/-- If formulas say which state the run is in, one defines the language. -/
theorem Automaton.Accepts.exists_formula [DecidableEq β] {side : Side} {A : Automaton β}
    {L : Language β} (accepts : A.Accepts L)
    (says : ∀ q, Definable side fun w i => A.outer.state w i = q) :
    ∃ φ : Formula (Option β), φ.Fits side ∧ ∀ s, L s ↔ atEnd (fun w => φ.holds w) s := by
  obtain ⟨final, same⟩ := accepts
  obtain ⟨φ, fits, holds⟩ :=
    Tracked.test ⟨A.listed.all, fun _ _ => A.listed.mem_all _, says⟩ (final · = true)
  exact ⟨φ, fits, fun s => by simp only [atEnd, holds, state_eq_read, same]; rfl⟩

end BPVerify.Logic
