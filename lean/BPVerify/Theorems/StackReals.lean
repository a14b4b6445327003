import BPVerify.Real.Exponential
import BPVerify.Theorems.Rewrite

/-!
# The theorems on the stack, on errors and on rewriting, at `Real`

Each is applied to data that meets all its hypotheses, so none is vacuous.
-/

namespace BPVerify.Reals

open FactorGraph Stack

instance : Complete Real where
  exists_supremum _ nonempty bounded :=
    (Real.exists_supremum nonempty bounded).imp fun _ h => ⟨h.upper, h.least⟩

variable {V F k : Nat} {scope : Fin F → List (Fin V)} {distinct : ∀ a, (scope a).Nodup}

private theorem one_pos : (0 : Real) < 1 := Lean.Grind.OrderedRing.zero_lt_one

/-- A graph on `k` states whose factors weigh agreement `e` times as much as disagreement. A factor
with one variable favours its state 0. -/
noncomputable def agreeing (k : Nat) (scope : Fin F → List (Fin V))
    (distinct : ∀ a, (scope a).Nodup) : FactorGraph Real V F :=
  ⟨fun _ => k, scope, distinct, fun _ row => exp (if row.getD 0 0 = row.getD 1 0 then 1 else 0)⟩

theorem agreeing_pos (a row) : 0 < (agreeing k scope distinct).table a row := exp_pos _

theorem agreeing_live : (agreeing (k + 1) scope distinct).Live :=
  live_of_pos (fun _ => Nat.succ_pos k) agreeing_pos

theorem agreeing_ratios : (agreeing k scope distinct).RatiosAtMost 1 := fun _ _ _ => by
  simp only [agreeing, ← exp_add, exp_le_exp]
  grind

theorem agreeing_slopes : (agreeing (k + 1) scope distinct).Slopes fun _ _ => quarterTanh 2 :=
  slopes_of_spread agreeing_live fun _ _ _ => .inr ⟨2, fun _ _ _ _ =>
    ⟨fun _ _ => exp_pos _, fun _ _ => exp_pos _, fun _ _ _ _ => by
      simp only [entry, agreeing, log_exp]
      grind⟩, Std.le_refl _⟩

/-! ## The stack -/

private def forkScope (a : Fin 3) : List (Fin 4) :=
  if a = 0 then [0] else if a = 1 then [0, 1] else [1, 2, 3]

/-- A tree with factors of one, two and three variables. -/
noncomputable def fork : FactorGraph Real 4 3 := agreeing 2 forkScope (by decide)

theorem fork_narrow : fork.Narrow := ⟨fun _ => rfl, by decide, by decide, by decide⟩

theorem fork_isForest : fork.IsForest := show Acyclic (Adjacent forkScope) by decide

theorem fork_diameter : fork.DiameterAtMost 5 := show PathsAtMost (Adjacent forkScope) 5 by decide

theorem stack_messages (L : Nat) :
    Block.stack hardmax (List.replicate L (weights 1)) fork.tokens (fork.token 2 3) messageDim =
      logOdds (fork.messages L 2 3) :=
  stack_hardmax_eq_messages fork_narrow agreeing_pos one_pos L (by decide)

theorem stack_marginal (v : Fin 4) :
    fork.readOut (Block.stack hardmax (List.replicate 3 (weights 1)) fork.tokens) v =
      fork.marginal v 1 :=
  stack_hardmax_eq_marginal fork_narrow agreeing_pos one_pos fork_isForest fork_diameter
    (by decide) v

theorem stack_softmax (v : Fin 4) :
    |fork.readOut (Block.stack softmax (List.replicate 3 (weights 32)) fork.tokens) v -
      fork.marginal v 1| ≤ fork.beliefError (fork.errorBound
        (fun _ _ _ => leakError ((7 : Nat) : Real) 1 32) (fun _ _ _ => quarterTanh 2) 3) v :=
  stack_softmax_marginal_error fork_narrow agreeing_pos agreeing_ratios (by grind) (by grind)
    agreeing_slopes fork_isForest fork_diameter (by decide) v

theorem mlp_pools (t : Fields Real) : sigmoid ((weights 1).feedForward
    (vecOfList (layout t 0 0 (logit beliefHigh) (logit beliefLow))) pooledDim) =
      updateBelief beliefHigh beliefLow :=
  mlp_pools_updateBelief t 0 0 inRange_high.uncertain inRange_low.uncertain

/-! ## Errors -/

/-- A wrong rule: it adds 1 to the log-odds of state 0 in every message. -/
noncomputable def biased (G : FactorGraph Real V F) (_ : Nat) (μ : Messages Real V F) :
    Messages Real V F := fun a v s => G.round μ a v s * exp (if s = 0 then 1 else 0)

theorem biased_near {G : FactorGraph Real V F} (live : G.Live) (i : Nat) (μ : Messages Real V F)
    (positive : G.Near (fun _ _ => 0) μ μ) : G.Near (fun _ _ => 1) (biased G i μ) (G.round μ) :=
  fun a v mem =>
    have pos := live.round_pos positive mem
    ⟨fun s lt => mul_pos (pos s lt) (exp_pos _), pos, fun s hs t ht => by
      simp only [biased, log_mul (pos s hs) (exp_pos _), log_mul (pos t ht) (exp_pos _), log_exp]
      clear pos
      grind⟩

theorem biased_stays {G : FactorGraph Real V F} (live : G.Live) (i : Nat) (μ : Messages Real V F)
    (positive : G.Near (fun _ _ => 0) μ μ) : G.Near (fun _ _ => 0) (biased G i μ) (biased G i μ) :=
  fun a v mem => .refl (biased_near live i μ positive a v mem).left_pos

theorem marginal_error (v : Fin 4) :
    |fork.beliefFrom (runRule (biased fork) 3) v 0 - fork.marginal v 0| ≤
      fork.beliefError (fork.errorBound (fun _ _ _ => 1) (fun _ _ _ => 1) 3) v :=
  marginal_error_le (range := fun _ μ => fork.Near (fun _ _ => 0) μ μ) fork_isForest
    (fork_narrow.proper agreeing_pos) fork_diameter (by decide) (slopes_one agreeing_live) .flat
    (biased_stays agreeing_live) (biased_near agreeing_live) Nat.two_pos

/-- A loop of three variables with three states each. -/
noncomputable def triangle : FactorGraph Real 3 3 := agreeing 3 (fun a => [a, a + 1]) (by decide)

theorem triangle_contracts :
    triangle.Contracts (fun _ _ => quarterTanh 2) (fun _ _ => 1) (quarterTanh 2) where
  slopes := agreeing_slopes
  weight_pos _ _ := one_pos
  rate_nonneg := quarterTanh_nonneg (by grind)
  rate_lt_one := quarterTanh_lt_one _
  shrinks a v mem := by
    have one : ∀ a, ∀ v ∈ triangle.scope a, (((triangle.scope a).erase v).flatMap
      fun u => (triangle.factorsOf u).erase a).length = 1 := by decide
    rw [incoming, ← sum_flatMap (fun u => (triangle.factorsOf u).erase a), sum_const, one a v mem,
      Lean.Grind.Semiring.natCast_one, one_mul]
    exact Std.le_refl _

theorem belief_error (t : Nat) :
    |triangle.beliefFrom (runRule (biased triangle) t) 0 2 - triangle.belief t 0 2| ≤
      triangle.beliefError
        (triangle.errorBound (fun _ _ _ => 1) (fun _ _ _ => quarterTanh 2) t) 0 :=
  belief_error_le (range := fun _ μ => triangle.Near (fun _ _ => 0) μ μ) agreeing_slopes .flat
    (biased_stays agreeing_live) (biased_near agreeing_live) (by decide)

theorem error_at_any_depth (t : Nat) :
    triangle.errorBound (fun _ _ _ => 1) (fun _ _ _ => quarterTanh 2) t 0 0 ≤
      fixedPointError 1 (quarterTanh 2) * 1 :=
  errorBound_le_of_contracts triangle_contracts (Std.le_of_lt one_pos)
    (fun _ _ _ _ => by simp [Std.le_refl]) t 0 0 (by decide)

theorem loopy_converges : ∃ μ, triangle.IsFixedPoint μ ∧
    ∀ δ, 0 < δ → ∃ T, ∀ t, T ≤ t → |triangle.belief t 0 2 - triangle.beliefFrom μ 0 2| ≤ δ :=
  (exists_fixedPoint_of_contracts agreeing_live triangle_contracts).imp fun _ fixed =>
    ⟨fixed, fun _ => belief_converges agreeing_live triangle_contracts fixed (by decide)⟩

theorem loopy_unique {μ ν} (first : triangle.IsFixedPoint μ) (second : triangle.IsFixedPoint ν) :
    μ 0 0 2 = ν 0 0 2 :=
  fixedPoint_unique agreeing_live triangle_contracts first second (by decide) (by decide)

theorem loopy_distance (t : Nat) : ∃ ν R, triangle.IsFixedPoint ν ∧
    |triangle.belief t 0 2 - triangle.beliefFrom ν 0 2| ≤
      triangle.beliefError (fun _ _ => fixedPointError R (quarterTanh 2) * 1) 0 := by
  have live : triangle.Live := agreeing_live
  obtain ⟨ν, fixed⟩ := exists_fixedPoint_of_contracts live triangle_contracts
  obtain ⟨R, nonneg, residual⟩ :=
    triangle_contracts.exists_apart (live.messages_near t) (live.messages_near (t + 1))
  exact ⟨ν, R, fixed, belief_near_fixedPoint triangle_contracts fixed nonneg residual (by decide)⟩

/-! ## Rewriting -/

private def hubScope (a : Fin 4) : List (Fin 5) := if a = 0 then [0, 1, 2, 3, 4] else [0]

/-- Variable 0 is the parity of four others, and has three pieces of evidence. -/
noncomputable def hub : FactorGraph Real 5 4 :=
  ⟨fun _ => 2, hubScope, by decide,
    fun a => if a = 0 then Connective.xor.table else fun row => exp (if row = [0] then 0 else -1)⟩

theorem hub_splits : hub.Splits fun _ => .xor := splits_of_gates (fun _ => rfl) fun a =>
  if gate : a = 0 then .inr (if_pos gate) else .inl (by simp [hub, hubScope, gate])

private theorem hub_entries (a row) : 0 ≤ hub.table a row ∧ hub.table a row ≤ 1 := by
  simp only [hub]
  split
  · rw [Connective.table]
    grind
  · exact ⟨exp_nonneg _, Std.le_trans (exp_le_exp.mpr (by grind)) (Std.le_of_eq exp_zero)⟩

theorem hub_proper : hub.Proper where
  table_nonneg a row := (hub_entries a row).1
  partition_pos := sum_pos (fun _ _ => prod_nonneg fun _ _ => (hub_entries ..).1) (i := fun _ => 0)
    (mem_joint.mpr fun _ => Nat.two_pos) <| prod_pos fun a _ => by
      by_cases gate : a = 0 <;>
        simp [entry, hub, hubScope, gate, Connective.table, Connective.fold, Connective.apply,
          Connective.unit, one_pos]

theorem hub_isForest : hub.IsForest := show Acyclic (Adjacent hubScope) by decide +kernel

theorem hub_diameter : hub.DiameterAtMost 3 :=
  show PathsAtMost (Adjacent hubScope) 3 by decide +kernel

theorem rewriting (v : Fin 5) :
    (hub.rewritten fun _ => .xor).marginal (hub.renamed v) 1 = hub.marginal v 1 :=
  rewritten_marginal hub_splits v 1

theorem two_heads {δ : Real} (pos : 0 < δ) (small : δ ≤ 1) (v : Fin 5) :
    let H := (hub.rewritten fun _ => .xor).floor δ
    |H.readOut (Block.stack hardmax (List.replicate 26 (weights 1)) H.tokens) (hub.renamed v) -
      hub.marginal v 1| ≤
      floorError δ ((2 ^ (Rewrite.wires hub).length : Nat) : Real) hub.partition :=
  stack_hardmax_rewritten_error (ℓ := 3) hub_splits hub_proper (fun a row => (hub_entries a row).2)
    hub_isForest hub_diameter (by decide) (by decide) (by decide) one_pos pos small v

theorem two_heads_tend : ∃ L, ∀ ε : Real, 0 < ε → ∃ δ, 0 < δ ∧ ∀ v,
    let H := (hub.rewritten fun _ => .xor).floor δ
    |H.readOut (Block.stack hardmax (List.replicate L (weights 1)) H.tokens) (hub.renamed v) -
      hub.marginal v 1| ≤ ε :=
  stack_hardmax_rewritten_tends hub_splits hub_proper (fun a row => (hub_entries a row).2)
    hub_isForest one_pos

theorem two_heads_softmax {δ : Real} (pos : 0 < δ) (small : δ ≤ 1) (v : Fin 5) :
    let H := (hub.rewritten fun _ => .xor).floor δ
    |H.readOut (Block.stack softmax (List.replicate 26 (weights 1)) H.tokens) (hub.renamed v) -
      hub.marginal v 1| ≤
      H.beliefError (H.errorBound
        (fun _ _ _ => leakError ((H.edges.length + 1 : Nat) : Real) (-log δ) 1) (fun _ _ _ => 1) 26)
        (hub.renamed v) +
      floorError δ ((2 ^ (Rewrite.wires hub).length : Nat) : Real) hub.partition :=
  stack_softmax_rewritten_error (ℓ := 3) hub_splits hub_proper (fun a row => (hub_entries a row).2)
    hub_isForest hub_diameter (by decide) (by decide) (by decide) (Std.le_of_lt one_pos) pos small
    (slopes_one ((rewritten_narrow.floor δ).live (floor_table_pos pos))) v

end BPVerify.Reals
