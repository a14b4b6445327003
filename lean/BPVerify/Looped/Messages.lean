import BPVerify.Graph.Trails
import BPVerify.Looped.Defs
import BPVerify.Looped.Softplus

/-! # Sum-product on a network of pairs, in log-odds, and when such a network is a forest -/

namespace BPVerify.Looped.Network

open FactorGraph

variable {K : Type} [ExpField K] {V : Nat} {N : Network V} {e : Fin N.length → K}
  {μ : Messages K V N.length} {a : Fin N.length} {u v : Fin V}

/-- The tables whose messages the one from `a` to `v` reads, given those of each variable. -/
def reads (N : Network V) (touching : Fin V → List (Fin N.length)) (a : Fin N.length) (v : Fin V) :
    List (Fin N.length) := (touching ((N.get a).sender v)).erase a

theorem mem_touching : a ∈ N.touching v ↔ v ∈ (N.get a).scope := by simp [touching]

theorem nodup_touching : (N.touching v).Nodup := (nodup_finRange _).filter _

theorem sender_mem : (N.get a).sender v ∈ (N.get a).scope := by
  cases N.get a <;> grind [Table.sender, Table.scope]

theorem eq_sender (hu : u ∈ (N.get a).scope) (hv : v ∈ (N.get a).scope) (ne : u ≠ v) :
    (N.get a).isPair ∧ (N.get a).sender v = u := by
  generalize N.get a = T at hu hv
  cases T <;> grind [Table.sender, Table.scope, Table.isPair]

/-- If each message reads only messages of lower rank, no walk goes on for long. -/
theorem trailsAtMost {rank : Fin N.length → Fin V → Nat} {R : Nat}
    (bounded : ∀ a, ∀ v ∈ (N.get a).scope, rank a v < R)
    (falls : ∀ a, ∀ v ∈ (N.get a).scope, (N.get a).isPair →
      ∀ b ∈ N.reads N.touching a v, rank b ((N.get a).sender v) < rank a v) :
    TrailsAtMost (Adjacent fun a => (N.get a).scope) (2 * (R + 1)) := by
  have length {x y n} (trail : Trail (Adjacent fun a => (N.get a).scope) x y n) :
      (∀ a v, x = .var v → y = .factor a → n ≤ 2 * rank a v + 1) ∧ ∀ a u B, x = .factor a →
        y = .var u → (∀ b ∈ (N.touching u).erase a, rank b u < B) → n ≤ 2 * B := by
    induction trail with
    | edge => simp
    | @cons x y z n edge onward rest ih =>
      constructor
      · rintro a v rfl rfl
        obtain u | _ := z
        · obtain ⟨pair, rfl⟩ := eq_sender rest.first edge fun same => onward (same ▸ rfl)
          exact Nat.succ_le_succ (ih.2 a _ _ rfl rfl (falls a v edge pair))
        · exact rest.first.elim
      · rintro a u B rfl rfl lower
        obtain _ | b := z
        · exact rest.first.elim
        · have := ih.1 b u rfl rfl
          have := lower b (nodup_touching.mem_erase_iff.mpr
            ⟨fun same => onward (same ▸ rfl), mem_touching.mpr rest.first⟩)
          omega
  rintro (v | a) (u | b) n trail
  · exact trail.first.elim
  · have := (length trail).1 b v rfl rfl
    have := bounded b v trail.first
    omega
  · have := (length trail).2 a u R rfl rfl fun b mem =>
      bounded b u (mem_touching.mp (List.mem_of_mem_erase mem))
    omega
  · exact trail.first.elim

variable (pos : ∀ a, ∀ v ∈ (N.get a).scope, ∀ s < 2, 0 < μ a v s)
  (positive : ∀ a row, 0 < (N.get a).entry (e a) row)

include pos in
theorem beliefFrom_eq :
    (N.graph e).beliefFrom μ v 1 = sigmoid (∑ a ∈ (N.touching v), logOdds (μ a v)) := by
  have each (a) (mem : a ∈ N.touching v) := pos a v (mem_touching.mp mem)
  rw [← logOdds_prod each]
  exact normalise_eq_sigmoid fun s lt => prod_pos fun a mem => each a mem s lt

include positive

theorem logOdds_round_single (mem : v ∈ (N.get a).scope) (single : ¬ (N.get a).isPair) :
    logOdds ((N.graph e).round μ a v) =
      log ((N.get a).entry (e a) [1]) - log ((N.get a).entry (e a) [0]) := by
  have scope : (N.get a).scope = [v] := by
    generalize N.get a = T at mem single
    cases T <;> grind [Table.scope, Table.isPair]
  rw [round, logOdds_congr fun _ lt => toVariable_of_unary (G := N.graph e) scope lt]
  exact logOdds_normalise fun _ _ => positive ..

include pos in
theorem logOdds_round_pair (mem : v ∈ (N.get a).scope) (pair : (N.get a).isPair) :
    logOdds ((N.graph e).round μ a v) = exactStep ((N.get a).logs v)
      (∑ b ∈ (N.reads N.touching a v), logOdds (μ b ((N.get a).sender v))) := by
  have each (b) (read : b ∈ N.reads N.touching a v) :=
    pos b _ (mem_touching.mp (List.mem_of_mem_erase read))
  have pooled (s) (lt : s < 2) := prod_pos fun b read => each b read s lt
  rw [← logOdds_prod each, ← logOdds_normalise pooled]
  have sent (s) (lt : s < 2) : 0 < (N.graph e).toFactor μ a ((N.get a).sender v) s :=
    div_pos (pooled s lt) (total_pos pooled lt)
  show _ = exactStep _ (logOdds ((N.graph e).toFactor μ a ((N.get a).sender v)))
  rw [round]
  generalize (N.graph e).toFactor μ = ν at sent
  have odds := eq_mul_exp_logOdds sent
  generalize logOdds (ν a ((N.get a).sender v)) = x at odds
  have ratios : 0 < (N.get a).entry (e a) [0, 0] ∧
      ∀ r s, (0 : K) < ofRat ((N.get a).ratio v r s) := by
    have := positive a
    generalize N.get a = T at this pair
    cases T
    · cases pair
    · refine ⟨this _, fun r s => ?_⟩
      rw [Table.ratio, ofRat_div]
      refine div_pos ?_ (this [0, 0])
      repeat' split
      · exact this [0, 0]
      · exact this [1, 1]
      · exact this [0, 1]
      · exact this [1, 0]
  have sums (s) (lt : s < 2) :
      sum (assignments (N.graph e).states (((N.graph e).scope a).erase v)
        (Assignment.set (fun _ => 0) v s)) ((N.graph e).rowWeight ν a v) =
      (N.get a).entry (e a) [0, 0] * ν a ((N.get a).sender v) 0 *
        exp (logAdd ((N.get a).logs v 0 s) ((N.get a).logs v 1 s + x)) := by
    have first := ratios.1
    simp only [exp_logAdd, exp_add, Table.logs, exp_log (ratios.2 _ _)]
    unfold rowWeight entry
    simp only [graph]
    clear ratios each pooled sent pos positive
    generalize N.get a = T at mem pair odds first
    obtain _ | ⟨u, w, f00, f01, f10, f11, ne⟩ := T
    · cases pair
    obtain rfl | rfl : v = u ∨ v = w := by simpa [Table.scope] using mem
    all_goals obtain rfl | rfl : s = 0 ∨ s = 1 := by omega
    all_goals
      simp [Table.scope, Table.sender, Table.ratio, Table.entry, ne, ne.symm, ofRat_div,
        sum_assignments_cons, List.range_succ, Assignment.set] at odds first ⊢
      have : (ofRat f00 : K) ≠ 0 := by clear odds; grind
      rw [odds]
      clear odds first
      grind
  have scale := mul_pos ratios.1 (sent 0 (by decide))
  have corner : ((N.get a).logs v 0 0 : K) = 0 := by
    have first := ratios.1
    rw [← log_one, Table.logs]
    generalize N.get a = T at first pair
    cases T
    · cases pair
    · simp only [Table.ratio, ↓reduceIte, ofRat_div]
      exact congrArg log ((div_eq_iff first).mpr (one_mul _).symm)
  rw [logOdds_congr fun s lt => (toVariable_eq_sum (G := N.graph e) mem lt).trans
      (normalise_congr sums lt)]
  refine (logOdds_normalise fun _ _ => mul_pos scale (exp_pos _)).trans ?_
  rw [logOdds, log_mul scale (exp_pos _), log_mul scale (exp_pos _), log_exp, log_exp, corner,
    exactStep]
  clear sums ratios each pooled sent pos positive odds corner
  grind

end BPVerify.Looped.Network
