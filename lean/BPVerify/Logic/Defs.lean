import BPVerify.Algebra.Field

/-!
# Unique hard attention, temporal logic and automata

Attention has a strict future mask and no positions. A string is judged at an end-of-string token
after it, which is `none` here.
-/

namespace BPVerify.Logic

/-- Which of several top scores wins. -/
inductive Side where
  | leftmost
  | rightmost
  deriving DecidableEq

/-- The position before `i` with the top score. Position 0 has none. -/
def select {K : Type} [OrderedField K] (side : Side) (score : Nat → K) : Nat → Option Nat
  | 0 => none
  | i + 1 => some <| match select side score i with
    | none => i
    | some j => if score j < score i ∨ side = .rightmost ∧ score j ≤ score i then i else j

/-- A type with finitely many values. -/
class Listed (α : Type) where
  all : List α
  mem_all : ∀ a, a ∈ all

/-- Past-time temporal logic. Both temporal operators are strict. -/
inductive Formula (α : Type) where
  | true
  | letter (a : α)
  | not (φ : Formula α)
  | and (φ ψ : Formula α)
  | once (φ : Formula α)
  | since (φ ψ : Formula α)

/-- B-RASP. A score or a value speaks of the attending position, or under `there` of the attended
one. -/
inductive Program (α : Type) where
  | true
  | letter (a : α)
  | not (p : Program α)
  | and (p q : Program α)
  | or (p q : Program α)
  | there (p : Program α)
  | attend (side : Side) (score value default : Program α)

/-- A transformer whose stream holds values of type `V`. Scores and updates are arbitrary
functions, so they cover any weights, rounding, residual sum and feed-forward step. Several heads
are several layers, each of which keeps what it is given. -/
inductive Transformer (α : Type) : Type → Type 1 where
  | embed {V : Type} (embedding : α → V) : Transformer α V
  | layer {U V : Type} (below : Transformer α U) (score : U → U → Rat)
      (update : U → Option U → V) : Transformer α V

variable {α β : Type}

/-- The stream at position `i` of the tokens `w`. -/
def Transformer.run (side : Side) : {V : Type} → Transformer α V → (Nat → α) → Nat → V
  | _, .embed embedding, w, i => embedding (w i)
  | _, .layer below score update, w, i =>
    let x := below.run side w
    update (x i) ((select side (fun j => score (x i) (x j)) i).map x)

/-- The first or last position before `i` that passes a test. -/
def pick (side : Side) (test : Nat → Bool) (i : Nat) : Option Nat :=
  (select side (fun j => if test j then (1 : Rat) else 0) i).filter test

/-- The value at position `i`, while it attends to position `j`. -/
def Program.eval [DecidableEq α] (w : Nat → α) : Program α → Nat → Nat → Bool
  | .true, _, _ => Bool.true
  | .letter a, i, _ => w i = a
  | .not p, i, j => !p.eval w i j
  | .and p q, i, j => p.eval w i j && q.eval w i j
  | .or p q, i, j => p.eval w i j || q.eval w i j
  | .there p, _, j => p.eval w j j
  | .attend side score value default, i, _ =>
    (pick side (score.eval w i) i).elim (default.eval w i i) (value.eval w i)

/-- All of a program's attention breaks ties to this side. -/
def Program.Uses (side : Side) : Program α → Prop
  | .true | .letter _ => True
  | .not p | .there p => p.Uses side
  | .and p q | .or p q => p.Uses side ∧ q.Uses side
  | .attend own s v d => own = side ∧ s.Uses side ∧ v.Uses side ∧ d.Uses side

/-- Whether the formula is true at position `i`. -/
def Formula.holds [DecidableEq α] (w : Nat → α) : Formula α → Nat → Bool
  | .true, _ => Bool.true
  | .letter a, i => w i = a
  | .not φ, i => !φ.holds w i
  | .and φ ψ, i => φ.holds w i && ψ.holds w i
  | .once φ, i => ∃ j, j < i ∧ φ.holds w j
  | .since φ ψ, i => ∃ j, j < i ∧ ψ.holds w j ∧ ∀ k, k < i → j < k → φ.holds w k

/-- The only temporal operator is once. -/
def Formula.OnceOnly : Formula α → Prop
  | .true | .letter _ => True
  | .not φ | .once φ => φ.OnceOnly
  | .and φ ψ => φ.OnceOnly ∧ ψ.OnceOnly
  | .since _ _ => False

/-- The logic of each side: once for leftmost, and everything for rightmost. -/
def Formula.Fits (side : Side) (φ : Formula α) : Prop := side = .leftmost → φ.OnceOnly

/-- The compiler from formulas to B-RASP. -/
def Formula.compile (side : Side) : Formula α → Program α
  | .true => .true
  | .letter a => .letter a
  | .not φ => .not (φ.compile side)
  | .and φ ψ => .and (φ.compile side) (ψ.compile side)
  | .once φ => .attend side (.there (φ.compile side)) .true (.not .true)
  | .since φ ψ => .attend .rightmost (.there (.or (.not (φ.compile side)) (ψ.compile side)))
      (.there (ψ.compile side)) (.not .true)

/-- A set of strings. -/
abbrev Language (β : Type) := List β → Prop

/-- The strings whose end-of-string token `judge` accepts. -/
def atEnd (judge : (Nat → Option β) → Nat → Bool) : Language β := fun s => judge (s[·]?) s.length

/-- Some transformer with these ties accepts exactly the strings of `L`. -/
def Recognisable (side : Side) (L : Language β) : Prop :=
  ∃ T : Transformer (Option β) Bool, ∀ s, L s ↔ atEnd (T.run side) s

/-- A deterministic finite automaton. -/
structure Automaton (α : Type) where
  State : Type
  listed : Listed State
  start : State
  step : State → α → State

/-- `f` applied `n` times. -/
def iterate {σ : Type} (f : σ → σ) : Nat → σ → σ
  | 0, q => q
  | n + 1, q => f (iterate f n q)

/-- Repeating `f` ends in a fixed point, and never in a longer cycle. -/
def Aperiodic {σ : Type} (f : σ → σ) : Prop := ∃ n, ∀ q, f (iterate f n q) = iterate f n q

namespace Automaton

/-- The state after reading `s` from `q`. -/
def read (A : Automaton α) (s : List α) (q : A.State) : A.State := s.foldl A.step q

/-- With some set of final states, the automaton accepts exactly the strings of `L`. -/
def Accepts (A : Automaton α) (L : Language α) : Prop :=
  ∃ final : A.State → Bool, ∀ s, L s ↔ final (A.read s A.start)

/-- The states can be numbered so that each transition stays or goes up. -/
def PartiallyOrdered (A : Automaton α) : Prop :=
  ∃ rank : A.State → Nat, ∀ q a, A.step q a = q ∨ rank q < rank (A.step q a)

/-- No string moves states around a cycle. -/
def CounterFree (A : Automaton α) : Prop := ∀ s, Aperiodic (A.read s)

end Automaton

/-- Brackets nested to any depth; `true` opens and `false` closes. -/
inductive Balanced : Language Bool where
  | nil : Balanced []
  | wrap {s t : List Bool} : Balanced s → Balanced t → Balanced (true :: s ++ false :: t)

end BPVerify.Logic
