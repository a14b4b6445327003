import BPVerify.Stack.Rounds

/-! # Under softmax, each block is within `leakError` of a round of sum-product -/

namespace BPVerify

open Stack

variable {K : Type} [ExpField K] {V F n : Nat} {B β : K}

namespace Stack

variable {g : Nat → Nat → K} {h : Nat → Nat → Nat → K} {x y x' y' η : K}

private theorem abs_add_sub_le {a b c d e e' : K} (first : |a - c| ≤ e) (second : |b - d| ≤ e') :
    |a + b - (c + d)| ≤ e + e' := by grind

/-- Each of the four totals moves by at most the sum of the moves of `x` and `y`. -/
theorem abs_step_sub_le (hx : |x - x'| ≤ η) (hy : |y - y'| ≤ η) :
    |step g h x y - step g h x' y'| ≤ 8 * η := by
  have pair (o : Nat) : |pairTotal g (x + y) o - pairTotal g (x' + y') o| ≤ η + η :=
    abs_logAdd_sub_le (by grind) (by grind)
  have inner (r o : Nat) :
      |logAdd (h r 0 o) (h r 1 o + y) - logAdd (h r 0 o) (h r 1 o + y')| ≤ η :=
    abs_logAdd_sub_le (by clear pair; grind) (by clear pair; grind)
  have triple (o : Nat) : |tripleTotal h x y o - tripleTotal h x' y' o| ≤ η + η :=
    abs_logAdd_sub_le (Std.le_trans (inner 0 o) (by clear pair inner; grind))
      (abs_add_sub_le (inner 1 o) hx)
  have moves := And.intro (And.intro (pair 0) (pair 1)) (And.intro (triple 0) (triple 1))
  clear pair inner triple hx hy
  simp only [step, abs_le] at moves ⊢
  grind

theorem abs_step_pair_le (bound : ∀ r, |g r 1 - g r 0| ≤ B) :
    |step g (fun _ _ _ => 0) x y| ≤ B := by
  rw [step_of_flat_triple]
  exact abs_logAdd_sub_le (bound 0) (by have := bound 1; clear bound; grind)

theorem abs_step_triple_le (bound : ∀ r s, |h r s 1 - h r s 0| ≤ B) :
    |step (fun _ _ => 0) h x y| ≤ B := by
  have inner (r : Nat) : |logAdd (h r 0 1) (h r 1 1 + y) - logAdd (h r 0 0) (h r 1 0 + y)| ≤ B :=
    abs_logAdd_sub_le (bound r 0) (by have := bound r 1; clear bound; grind)
  rw [step_of_flat_pair]
  exact abs_logAdd_sub_le (inner 0) (by have := inner 1; clear bound inner; grind)

/-- Softmax leaks at most `(n - 1) exp (-β)` of its weight to messages that are within `2 B`. -/
theorem abs_fetch_sub_le (nonneg : 0 ≤ β) (program : Fin n → Instruction K n) {m : Vec K n}
    (range : ∀ j, |m j| ≤ B) (head : Fin 2) (i : Fin n) :
    |fetch β softmax program m head i - m ((program i).source head)| ≤
      (n - 1) * exp (-β) * (B - -B) :=
  Std.le_trans ((isDistribution_softmax _ i).abs_dot_sub_le _ fun j => abs_le.mp (range j))
    (mul_le_mul_of_nonneg_right (one_sub_softmax_le (scores_peak nonneg _))
      (by have := range i; clear range; grind))

end Stack

namespace FactorGraph

variable {G : FactorGraph K V F}

/-- The messages whose log-odds the tokens hold. -/
def decode (G : FactorGraph K V F) (m : Vec K (G.edges.length + 1)) : Messages K V F :=
  fun a v s => if s = 1 then exp (m (G.token a v)) else 1

theorem holds_decode {m : Vec K (G.edges.length + 1)} (last : m (Fin.last _) = 0) :
    G.Holds m (G.decode m) where
  pos _ _ _ _ _ := by
    rw [decode]
    split
    · exact exp_pos _
    · exact Lean.Grind.OrderedRing.zero_lt_one
  token _ _ _ := by simp [decode, logOdds]
  last := last

variable (positive : ∀ a row, 0 < G.table a row) (ratios : G.RatiosAtMost B) (nonneg : 0 ≤ B)
include positive ratios

private theorem abs_log_entry_sub_le (a : Fin F) (x y : Assignment V) :
    |log (G.entry a x) - log (G.entry a y)| ≤ B := by
  have le (x y : Assignment V) : log (G.entry a x) ≤ B + log (G.entry a y) := by
    rw [← exp_le_exp, exp_add, entry, entry, exp_log (positive ..), exp_log (positive ..)]
    exact ratios ..
  have := le x y
  have := le y x
  clear le positive
  grind

include nonneg

/-- Whatever the heads fetch, no message leaves the range that its table allows. -/
theorem abs_run_le (N : Normaliser K (G.edges.length + 1)) (L : Nat)
    (j : Fin (G.edges.length + 1)) :
    |run β N G.program L j| ≤ B := by
  have zero : |(0 : K)| ≤ B := by rwa [abs_of_nonneg (Std.le_refl _)]
  have logs := abs_log_entry_sub_le positive ratios
  cases L with
  | zero => exact zero
  | succ L =>
    rw [run, next]
    generalize fetch β N G.program _ 0 j = x, fetch β N G.program _ 1 j = y
    unfold program instruction
    split
    · split
      · exact abs_step_pair_le fun _ => logs ..
      · exact abs_step_pair_le fun _ => logs ..
      · exact abs_step_triple_le fun _ _ => logs ..
    · exact step_of_flat (K := K) ▸ zero

theorem near_round_softmax (narrow : G.Narrow) (sharp : 0 ≤ β) (L : Nat) :
    G.Near (fun _ _ => leakError ((G.edges.length + 1 : Nat) : K) B β)
      (G.decode (run β softmax G.program (L + 1)))
        (G.round (G.decode (run β softmax G.program L))) := by
  intro a v mem
  have holds (L : Nat) := holds_decode (G := G) (run_last β softmax L)
  have before : G.Near (fun _ _ => 0) (G.decode (run β softmax G.program L)) (G.decode _) :=
    fun b u mem => .refl (narrow.binary u ▸ (holds L).pos b u mem)
  have pos := (narrow.live positive).round_pos before mem
  have leak (head) := abs_fetch_sub_le sharp G.program
    (abs_run_le (β := β) positive ratios nonneg softmax L) head (G.token a v)
  rw [narrow.binary] at pos ⊢
  rw [close_two_iff ((holds _).pos a v mem) pos, ← (holds _).token a v mem,
    ← (holds L).step_eq_round narrow positive mem, ← program_token mem]
  refine Std.le_trans (abs_step_sub_le (leak 0) (leak 1)) ?_
  simp only [leakError]
  generalize ((G.edges.length + 1 : Nat) : K) = count
  clear holds before pos leak positive
  grind

end FactorGraph
end BPVerify
