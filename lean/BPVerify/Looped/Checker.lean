import BPVerify.Looped.Messages
import BPVerify.Looped.Sweep

/-!
# What the kernel checks of a looped transformer

`Hints` propose a range, a step's error and a total error for every message. The checks confirm that
they support each other. Each table is checked by itself, which keeps the kernel's memory small.
-/

namespace BPVerify.Looped

open Certificate

variable {V : Nat}

/-- What is proposed of one message. -/
structure Note where
  logs : Logs
  /-- It never exceeds this, in log-odds. -/
  size : Rat
  /-- The MLP is this close to sum-product's step. -/
  own : Rat
  /-- From round `rank` on, it is this close to sum-product's final message. -/
  error : Rat
  rank : Nat
deriving Inhabited

/-- All that the checks need to be told. Nothing in it is trusted. -/
structure Hints where
  grid : Grid
  slack : Rat
  /-- Each gain of the attention is this close to 0 for the reverse edge, and to 1 for the
others. -/
  leak : Rat
  touching : List (List Nat)
  /-- By table, in the order of its scope. -/
  notes : List (List Note)

/-- How far a gain can be from sum-product's. -/
def Model.gainError (M : Model) (role port : Nat) : Rat :=
  |(∑ h ∈ M.heads, h.output * h.value * weightAbove (h.score role) port) -
    if port = role then 0 else 1| +
  ∑ h ∈ M.heads, |h.output * h.value| * (sum (List.range 3) (weightAbove (h.score role)) - 1)

namespace Hints

variable (H : Hints) (M : Model) (N : Network V) (T rounds : Nat)

def tables (v : Fin V) : List (Fin N.length) :=
  (item H.touching v).filterMap fun a => if lt : a < N.length then some ⟨a, lt⟩ else none

def note (a : Fin N.length) (v : Fin V) : Note := item (item H.notes a) ((N.get a).scope.idxOf v)

/-- How far a slot of `u` can be from the sum that sum-product reads. -/
def leaked (u : Fin V) : Rat := ∑ b ∈ (H.tables N u), H.leak * (H.note N b u).size

/-- The slot of the message from `a` to `v` never exceeds this. -/
def reach (a : Fin N.length) (v : Fin V) : Rat := H.leaked N ((N.get a).sender v) +
  ∑ b ∈ (N.reads (H.tables N) a v), (H.note N b ((N.get a).sender v)).size

/-- The recursion: a step's own error, plus Birkhoff's coefficient times the errors that it
reads. -/
def composed (a : Fin N.length) (v : Fin V) : Rat :=
  let n := H.note N a v
  let u := (N.get a).sender v
  n.own + tanhAbove (|n.logs.l11 - n.logs.l10 - n.logs.l01| + 3 * logError) *
    (H.leaked N u + ∑ b ∈ (N.reads (H.tables N) a v), (H.note N b u).error)

/-- The bound on the error of `v`'s probability. -/
def bound (v : Fin V) : Rat := tanhAbove (∑ a ∈ (H.tables N v), (H.note N a v).error)

/-- The checks of the weights alone. -/
def SuitModel : Prop := H.grid.Fits M ∧ H.grid.slack M ≤ H.slack ∧ 0 ≤ H.leak ∧
  ∀ role ∈ List.range 3, ∀ port ∈ List.range 3, M.gainError role port ≤ H.leak
deriving Decidable

/-- The checks of the graph alone. -/
def SuitGraph : Prop := ∀ v ∈ List.finRange V, H.tables N v = N.touching v ∧
  ((H.tables N v).filter fun b => (N.get b).isPair).length ≤ 3
deriving Decidable

/-- The entries are positive, and a single variable's evidence has log-odds of at most `size`. -/
def Entries (size : Rat) : Table V → Prop
  | .single _ f0 f1 low high => 0 < f0 ∧ 0 < f1 ∧ 0 < low ∧ high < 1 ∧
    f1 * high ≤ expBelow size * (f0 * (1 - high)) ∧ f0 * (1 - low) ≤ expBelow size * (f1 * low)
  | .pair _ _ f00 f01 f10 f11 _ => 0 < f00 ∧ 0 < f01 ∧ 0 < f10 ∧ 0 < f11

instance (size : Rat) : (table : Table V) → Decidable (Entries size table)
  | .single .. | .pair .. => inferInstanceAs (Decidable (_ ∧ _))

/-- The checks of a pair's message. -/
def SuitPair (a : Fin N.length) (v : Fin V) : Prop :=
  let n := H.note N a v
  let reach := H.reach N a v
  (IsLog ((N.get a).ratio v 0 1) n.logs.l01 ∧ IsLog ((N.get a).ratio v 1 0) n.logs.l10 ∧
    IsLog ((N.get a).ratio v 1 1) n.logs.l11) ∧
  (H.grid.steps reach < 4096 ∧ 2 * reach ≤ (H.grid.steps reach + 1) * H.grid.step ∧
    H.grid.worst M T n.logs reach + H.slack ≤ n.own) ∧
  (|n.logs.l01| + 2 * logError + n.own ≤ n.size ∧
    |n.logs.l11 - n.logs.l10| + 2 * logError + n.own ≤ n.size) ∧
  H.composed N a v ≤ n.error ∧ 0 < n.rank ∧
  ∀ b ∈ N.reads (H.tables N) a v, (H.note N b ((N.get a).sender v)).rank < n.rank

instance (a : Fin N.length) (v : Fin V) : Decidable (H.SuitPair M N T a v) :=
  let n := H.note N a v
  have : Decidable (H.composed N a v ≤ n.error ∧ 0 < n.rank ∧
    ∀ b ∈ N.reads (H.tables N) a v, (H.note N b ((N.get a).sender v)).rank < n.rank) :=
      inferInstance
  inferInstanceAs (Decidable (_ ∧ _ ∧ _ ∧ _))

/-- The checks of one message. -/
def SuitMessage (a : Fin N.length) (v : Fin V) : Prop :=
  Entries (H.note N a v).size (N.get a) ∧ 0 ≤ (H.note N a v).size ∧ 0 ≤ (H.note N a v).error ∧
    (H.note N a v).rank ≤ rounds ∧ ((N.get a).isPair → H.SuitPair M N T a v)
deriving Decidable

/-- The checks of the `k`-th table. -/
def SuitTable (k : Nat) : Prop :=
  ∀ lt : k < N.length, ∀ v ∈ (N.get ⟨k, lt⟩).scope, H.SuitMessage M N T rounds ⟨k, lt⟩ v
deriving Decidable

end Hints
end BPVerify.Looped
