import BPVerify.Logic.Compile
import BPVerify.Logic.Decompose
import BPVerify.Logic.Limits
import BPVerify.Real.Exponential
import BPVerify.Theorems.Construction

/-!
# Hard attention is temporal logic, and the way that ties break decides which

| Ties | Logic | Automata |
|---|---|---|
| leftmost | once | partially ordered |
| rightmost | since | counter-free |
-/

namespace BPVerify.Logic

section Selection
variable {K : Type} [OrderedField K] {score : Nat → K} {i j : Nat}

/-- With equal scores, rightmost attention selects the previous position. -/
@[proves "logic.rightmost_predecessor"]
theorem select_rightmost_const (c : K) (i : Nat) :
    select .rightmost (fun _ => c) (i + 1) = some i :=
  select_eq_some.mpr ⟨Nat.lt_succ_self i, fun _ h => ⟨Std.le_refl c, fun _ => Nat.le_of_lt_succ h⟩⟩

/-- Leftmost attention selects the first match, whatever follows it. -/
@[proves "logic.leftmost_first"]
theorem pick_leftmost_first {test : Nat → Bool} (before : j < i) (passes : test j)
    (first : ∀ k, k < j → test k = false) : pick .leftmost test i = some j :=
  pick_eq_some.mpr ⟨before, passes, by simp only [Side.Prefers]; grind⟩

/-- With equal scores, leftmost attention stays at position 0. -/
@[proves "logic.leftmost_first"]
theorem select_leftmost_const (c : K) (i : Nat) : select .leftmost (fun _ => c) (i + 1) = some 0 :=
  select_eq_some.mpr ⟨by omega, fun k _ => ⟨Std.le_refl c, fun _ => Nat.zero_le k⟩⟩

/-- Where one position scores more than all others, both rules select it. -/
theorem select_of_peak (side : Side) (before : j < i)
    (peak : ∀ k, k < i → k ≠ j → score k < score j) : select side score i = some j :=
  select_eq_some.mpr ⟨before, fun k h => by
    have := peak k h
    clear peak
    by_cases k = j <;> cases side <;> simp only [Side.Prefers] <;> grind⟩

/-- The two rules differ exactly where several positions share the top score. -/
@[proves "logic.ties_only"]
theorem select_ne_iff_tie : select .leftmost score i ≠ select .rightmost score i ↔
    ∃ j k, j < k ∧ k < i ∧ score j = score k ∧ ∀ m, m < i → score m ≤ score j := by
  cases left : select .leftmost score i with
  | none => simp [select_eq_none.mp left, select]
  | some a =>
    obtain ⟨ha, first⟩ := select_eq_some.mp left
    cases right : select .rightmost score i with
    | none => have := select_eq_none.mp right; omega
    | some b =>
      obtain ⟨hb, last⟩ := select_eq_some.mp right
      simp only [Side.Prefers, ne_eq, Option.some.injEq] at first last ⊢
      have := first b hb
      have := last a ha
      refine ⟨fun _ => ⟨a, b, by grind, hb, by grind, fun m h => (first m h).1⟩, ?_⟩
      rintro ⟨j, k, _, hk, _, top⟩
      have := (first j (by omega)).2 (top a ha)
      have := (last k hk).2 (by have := top b hb; grind)
      omega

/-- The belief-propagation construction has a unique peak, so either rule takes each head to the
token that it points to. -/
@[proves "logic.ties_only"]
theorem construction_ignores_ties {n : Nat} {β : K} (pos : 0 < β) (side : Side) (x : Input K n)
    (i : Fin n) (h : Fin 2) :
    select side (fun j => if within : j < n then (construction n β).score x i h ⟨j, within⟩ else 0)
      n = some (x.pointer i h).val := by
  refine select_of_peak side (x.pointer i h).isLt fun k within other => ?_
  have := construction_peaks (Std.le_of_lt pos) x i h ⟨k, within⟩ (Fin.ne_of_val_ne other)
  simp only [within, Fin.is_lt, dite_true, Fin.eta]
  grind

end Selection

section Positions
variable {α V : Type} [DecidableEq α] {side : Side}

/-- Every formula compiles to a B-RASP program, and that to a transformer, which agree with it at
every position of every string. Ties can be leftmost if its only temporal operator is once. -/
@[proves "logic.compile"]
theorem compile_correct {φ : Formula α} (fits : φ.Fits side) :
    (φ.compile side).Uses side ∧ ∃ T : Transformer α Bool, ∀ w i,
      (φ.compile side).eval w i i = φ.holds w i ∧ T.run side w i = φ.holds w i :=
  have uses := Formula.uses_compile fits
  ⟨uses, (Program.exists_transformer uses).imp fun _ same w i => by
    simp [same, Formula.eval_compile]⟩

variable [Listed α]

/-- Over a finite alphabet, a transformer's stream takes finitely many values, and for each a
formula says where. With leftmost ties, that formula needs only once. -/
@[proves "logic.normal_form"]
theorem normal_form (side : Side) (T : Transformer α V) :
    ∃ values : List V, (∀ w i, T.run side w i ∈ values) ∧
      ∀ v, ∃ φ : Formula α, φ.Fits side ∧ ∀ w i, φ.holds w i ↔ T.run side w i = v :=
  T.tracked side

/-- Transformers and formulas of one side say the same things. -/
theorem transformer_iff_formula (side : Side) (f : (Nat → α) → Nat → Bool) :
    (∃ T : Transformer α Bool, ∀ w i, T.run side w i = f w i) ↔
      ∃ φ : Formula α, φ.Fits side ∧ ∀ w i, φ.holds w i = f w i :=
  ⟨fun ⟨T, same⟩ => ((T.tracked side).test (· = true)).imp fun _ ⟨fits, says⟩ =>
      ⟨fits, fun w i => Bool.eq_iff_iff.mpr (same w i ▸ says w i)⟩,
    fun ⟨_, fits, same⟩ => (compile_correct fits).2.imp fun _ h w i => (h w i).2.trans (same w i)⟩

/-- So do B-RASP programs and formulas. -/
theorem program_iff_formula (side : Side) (f : (Nat → α) → Nat → Bool) :
    (∃ p : Program α, p.Uses side ∧ ∀ w i, p.eval w i i = f w i) ↔
      ∃ φ : Formula α, φ.Fits side ∧ ∀ w i, φ.holds w i = f w i :=
  ⟨fun ⟨_, uses, same⟩ => (transformer_iff_formula side f).mp
      ((Program.exists_transformer uses).imp fun _ runs w i => (runs w i).trans (same w i)),
    fun ⟨φ, fits, same⟩ =>
      ⟨_, Formula.uses_compile fits, fun w i => (φ.eval_compile side w i i).trans (same w i)⟩⟩

/-- Leftmost transformers compute exactly what formulas with once alone define, position by
position. -/
@[proves "logic.leftmost_once"]
theorem leftmost_iff_once (f : (Nat → α) → Nat → Bool) :
    (∃ T : Transformer α Bool, ∀ w i, T.run .leftmost w i = f w i) ↔
      ∃ φ : Formula α, φ.OnceOnly ∧ ∀ w i, φ.holds w i = f w i := by
  simpa [Formula.Fits] using transformer_iff_formula .leftmost f

/-- Rightmost transformers compute exactly what formulas with since define, position by
position. -/
@[proves "logic.rightmost_since"]
theorem rightmost_iff_since (f : (Nat → α) → Nat → Bool) :
    (∃ T : Transformer α Bool, ∀ w i, T.run .rightmost w i = f w i) ↔
      ∃ φ : Formula α, ∀ w i, φ.holds w i = f w i := by
  simpa [Formula.Fits] using transformer_iff_formula .rightmost f

end Positions

variable {β : Type} [DecidableEq β] [Listed β] {side : Side} {L : Language β}

private theorem recognisable_iff : Recognisable side L ↔
    ∃ φ : Formula (Option β), φ.Fits side ∧ ∀ s, L s ↔ atEnd (fun w => φ.holds w) s := by
  refine ⟨fun ⟨T, same⟩ => ?_, fun ⟨_, fits, same⟩ => ?_⟩
  · exact ((T.tracked side).test (· = true)).imp fun _ ⟨fits, says⟩ =>
      ⟨fits, fun s => (same s).trans (says _ _).symm⟩
  · exact (compile_correct fits).2.imp fun _ h s => by rw [same, atEnd, atEnd, (h _ _).2]

private theorem Recognisable.automaton (h : Recognisable side L) :
    ∃ A : Automaton β, A.CounterFree ∧ (side = .leftmost → A.PartiallyOrdered) ∧ A.Accepts L :=
  let ⟨φ, fits, same⟩ := recognisable_iff.mp h
  let ⟨A, free, ordered, final, accepts⟩ := φ.exists_accepts
  ⟨A, free, ordered ∘ fits, final, fun s => (same s).trans (accepts s)⟩

/-- Leftmost transformers recognise exactly the languages of partially ordered automata. -/
@[proves "logic.leftmost_partially_ordered"]
theorem leftmost_iff_partiallyOrdered :
    Recognisable .leftmost L ↔ ∃ A : Automaton β, A.PartiallyOrdered ∧ A.Accepts L := by
  refine ⟨fun h => h.automaton.imp fun _ h => ⟨h.2.1 rfl, h.2.2⟩,
    fun ⟨A, ⟨rank, up⟩, accepts⟩ => ?_⟩
  have ordered : A.outer.PartiallyOrdered :=
    ⟨rank, fun q a => a.rec (.inl rfl) (up q)⟩
  exact recognisable_iff.mpr (accepts.exists_formula ordered.definable)

/-- Rightmost transformers recognise exactly the languages of counter-free automata. -/
@[proves "logic.rightmost_counter_free"]
theorem rightmost_iff_counterFree :
    Recognisable .rightmost L ↔ ∃ A : Automaton β, A.CounterFree ∧ A.Accepts L :=
  ⟨fun h => h.automaton.imp fun _ h => ⟨h.1, h.2.2⟩,
    fun ⟨_, free, accepts⟩ => recognisable_iff.mpr (accepts.exists_formula free.definable)⟩

/-- No leftmost transformer recognises a language in which the last letter can always decide, as
the latest write does in flip-flop. -/
@[qualifies "logic.flip_flop"]
theorem not_leftmost_of_last_decides {a b : β} (decides : ∀ s, L (s ++ [a]) ∧ ¬ L (s ++ [b])) :
    ¬ Recognisable .leftmost L := fun h =>
  let ⟨_, ordered, accepts⟩ := leftmost_iff_partiallyOrdered.mp h
  let ⟨s, stuck⟩ := ordered.exists_final accepts
  (decides s).2 ((stuck b).mpr ((stuck a).mp (decides s).1))

/-- Given two letters, no leftmost transformer can tell whether the previous position holds one of
them. -/
@[proves "logic.leftmost_no_predecessor"]
theorem not_leftmost_predecessor {a b : β} (ne : b ≠ a) :
    ¬ Recognisable .leftmost (·.getLast? = some a) :=
  not_leftmost_of_last_decides (a := a) (b := b) (by simp [ne])

/-- Nor can any leftmost program. -/
@[proves "logic.leftmost_no_predecessor"]
theorem not_leftmost_program_predecessor {a b : β} (ne : b ≠ a) :
    ¬ ∃ p : Program (Option β), p.Uses .leftmost ∧
      ∀ s, s.getLast? = some a ↔ atEnd (fun w i => p.eval w i i) s :=
  fun ⟨_, uses, same⟩ => not_leftmost_predecessor ne <|
    (Program.exists_transformer uses).imp fun _ runs s => by simp only [same, atEnd, runs]

/-- Rightmost attention recognises all that leftmost does, and also the strings that end in a
given letter, which leftmost cannot once there are two letters. -/
@[proves "logic.strict_hierarchy"]
theorem leftmost_lt_rightmost {a b : β} (ne : b ≠ a) :
    (∀ L : Language β, Recognisable .leftmost L → Recognisable .rightmost L) ∧
      Recognisable .rightmost (·.getLast? = some a) ∧
      ¬ Recognisable .leftmost (·.getLast? = some a) := by
  refine ⟨fun _ h => ?_, ?_, not_leftmost_predecessor ne⟩
  · exact recognisable_iff.mpr ((recognisable_iff.mp h).imp fun _ h => ⟨nofun, h.2⟩)
  · refine ⟨.layer (.embed id) (fun _ _ => 0) fun _ previous => previous = some (some a),
      fun s => ?_⟩
    simp only [atEnd, Transformer.run, List.getLast?_eq_getElem?]
    cases length : s.length with
    | zero => simp [select, List.eq_nil_of_length_eq_zero length]
    | succ n => simp [select_rightmost_const]

/-- No transformer, with either rule, recognises the strings with an even number of some letter. -/
@[proves "logic.parity"]
theorem not_recognisable_parity (side : Side) (a : β) :
    ¬ Recognisable side (·.count a % 2 = 0) := by
  intro h
  obtain ⟨_, free, -, accepts⟩ := h.automaton
  obtain ⟨n, blind⟩ := free.exists_threshold accepts a
  have := blind []
  simp at this
  omega

/-- No transformer, with either rule, recognises balanced brackets. -/
@[proves "logic.dyck"]
theorem not_recognisable_balanced (side : Side) : ¬ Recognisable side Balanced := by
  intro h
  obtain ⟨_, free, -, accepts⟩ := h.automaton
  obtain ⟨n, blind⟩ := free.exists_threshold accepts true
  have := ((blind _).mpr (.nested n)).count_eq
  simp [List.count_replicate] at this

/-! ## The hypotheses can be met -/

/-- Over two letters, leftmost attention recognises some language and misses another that
rightmost attention recognises. -/
theorem hierarchy_on_bits : Recognisable .leftmost (fun s : List Bool => s ≠ []) ∧
    ∃ L : Language Bool, Recognisable .rightmost L ∧ ¬ Recognisable .leftmost L :=
  ⟨⟨.layer (.embed id) (fun _ _ => 0) fun _ earlier => earlier.isSome,
      fun s => by cases s <;> simp [atEnd, Transformer.run, select]⟩,
    _, (leftmost_lt_rightmost Bool.false_ne_true).2⟩

/-- Over the real numbers, three equal scores make the two rules differ. -/
theorem ties_on_reals :
    select .leftmost (fun _ => (0 : Real)) 3 ≠ select .rightmost (fun _ => (0 : Real)) 3 :=
  select_ne_iff_tie.mpr ⟨0, 1, by omega, by omega, rfl, fun _ _ => Std.le_refl _⟩

end BPVerify.Logic
