import BPVerify.Errors.Close
import BPVerify.SumProduct.Small

/-! # How far a factor's message moves when the messages that it reads do -/

namespace BPVerify.FactorGraph

variable {K : Type} [ExpField K] {V F : Nat} {G : FactorGraph K V F} {μ ν ξ : Messages K V F}
  {e e' : PerEdge K V F} {a : Fin F} {u v : Fin V} {s : Nat} {x y : Assignment V}

theorem incoming_le (le : ∀ b, ∀ u ∈ G.scope b, e b u ≤ e' b u) :
    G.incoming e a v ≤ G.incoming e' a v :=
  sum_le_sum fun u _ => sum_le_sum fun b other => le b u (mem_otherFactors.mp other).2

theorem incoming_mul (c : K) : G.incoming (fun b u => c * e b u) a v = c * G.incoming e a v := by
  simp only [incoming, mul_sum]

namespace Near

theorem symm (h : G.Near e μ ν) : G.Near e ν μ := fun a v mem => (h a v mem).symm

theorem mono (h : G.Near e μ ν) (le : ∀ a, ∀ v ∈ G.scope a, e a v ≤ e' a v) : G.Near e' μ ν :=
  fun a v mem => (h a v mem).mono (le a v mem)

theorem trans (h : G.Near e μ ν) (h' : G.Near e' ν ξ) : G.Near (fun a v => e a v + e' a v) μ ξ :=
  fun a v mem => (h a v mem).trans (h' a v mem)

theorem flat : G.Near (fun _ _ => 0) (fun _ _ _ => 1) fun _ _ _ => 1 :=
  fun _ _ _ => .refl fun _ _ => Lean.Grind.OrderedRing.zero_lt_one

protected theorem toFactor (h : G.Near e μ ν) (a : Fin F) (u : Fin V) :
    Close (G.states u) (∑ b ∈ ((G.factorsOf u).erase a), e b u) (G.toFactor μ a u)
      (G.toFactor ν a u) :=
  (Close.prod fun b other => h b u (mem_otherFactors.mp other).2).normalise

theorem abs_beliefFrom_sub_le (h : G.Near e μ ν) (lt : s < G.states v) :
    |G.beliefFrom μ v s - G.beliefFrom ν v s| ≤ G.beliefError e v :=
  (Close.prod fun a mem => h a v (mem_factorsOf.mp mem)).abs_normalise_sub_le lt

end Near

variable (G) in
/-- All assignments of the variables of `a` other than `v`. -/
def others (a : Fin F) (v : Fin V) : List (Assignment V) :=
  assignments G.states ((G.scope a).erase v) fun _ => 0

variable (G) in
/-- The product of the messages to `a` from its variables other than `v`. -/
def received (μ : Messages K V F) (a : Fin F) (v : Fin V) (x : Assignment V) : K :=
  ∏ u ∈ ((G.scope a).erase v), G.toFactor μ a u (x u)

variable (G) in
/-- What the assignment `x` of the other variables adds to state `s` of `v`. -/
def share (μ : Messages K V F) (a : Fin F) (v : Fin V) (s : Nat) (x : Assignment V) : K :=
  G.entry a (x.set v s) * G.received μ a v x

theorem round_eq_shares (mem : v ∈ G.scope a) (lt : s < G.states v) : G.round μ a v s =
    normalise (G.states v) (fun s => sum (G.others a v) (G.share μ a v s)) s := by
  rw [round, toVariable_eq_sum mem lt]
  refine normalise_congr (fun s _ => ?_) lt
  rw [← sum_assignments_set fun own => (mem_otherVariables.mp own).1 rfl]
  refine sum_congr fun x _ => congrArg (G.entry a (x.set v s) * ·) (prod_congr fun u other => ?_)
  rw [Assignment.set, if_neg (mem_otherVariables.mp other).1]

theorem Near.received_pos (h : G.Near e μ ν) (row : x ∈ G.others a v) : 0 < G.received μ a v x :=
  prod_pos fun u other => (h.toFactor a u).left_pos _ ((mem_assignments.mp row).1 u other)

/-- The log of the factor by which `μ` and `ν` weigh the assignment `x` differently. -/
private def tilt (G : FactorGraph K V F) (μ ν : Messages K V F) (a : Fin F) (v : Fin V)
    (x : Assignment V) : K := log (G.received μ a v x) - log (G.received ν a v x)

private theorem tilt_sub_le (h : G.Near e μ ν) (hx : x ∈ G.others a v) (hy : y ∈ G.others a v) :
    tilt G μ ν a v x - tilt G μ ν a v y ≤ G.incoming e a v := by
  have logs {μ ν : Messages K V F} (h : G.Near e μ ν) {x} (row : x ∈ G.others a v) :
      log (G.received μ a v x) = ∑ u ∈ ((G.scope a).erase v), log (G.toFactor μ a u (x u)) :=
    log_prod fun u other => (h.toFactor a u).left_pos _ ((mem_assignments.mp row).1 u other)
  rw [tilt, tilt, logs h hx, logs h hy, logs h.symm hx, logs h.symm hy]
  simp only [← sum_sub]
  refine sum_le_sum fun u other => ?_
  have := (h.toFactor a u).le _ ((mem_assignments.mp hx).1 u other) _
    ((mem_assignments.mp hy).1 u other)
  clear logs
  grind

private theorem logTotal_tilt (h : G.Near e μ ν) (s : Nat) :
    logTotal (G.others a v) (G.share ν a v s) (tilt G μ ν a v) =
      log (sum (G.others a v) (G.share μ a v s)) := by
  refine congrArg log (sum_congr fun x row => ?_)
  rw [tilt, exp_sub, exp_log (h.received_pos row), exp_log (h.symm.received_pos row), share, share,
    mul_assoc, mul_comm (G.received ν a v x), div_mul_cancel _ (h.symm.received_pos row)]

namespace Live

variable (live : G.Live)
include live

theorem mem_joint_of_others (row : x ∈ G.others a v) : x ∈ G.joint := mem_joint.mpr fun u => by
  by_cases other : u ∈ (G.scope a).erase v
  · exact (mem_assignments.mp row).1 u other
  · rw [(mem_assignments.mp row).2 u other]
    exact live.states_pos u

theorem share_nonneg (h : G.Near e μ ν) (s : Nat) : ∀ x ∈ G.others a v, 0 ≤ G.share μ a v s x :=
  fun _ row => mul_nonneg (live.table_nonneg ..) (Std.le_of_lt (h.received_pos row))

theorem shares_pos (h : G.Near e μ ν) (mem : v ∈ G.scope a) (lt : s < G.states v) :
    0 < sum (G.others a v) (G.share μ a v s) := by
  obtain ⟨x, valid, state, pos⟩ := live.exists_row a v mem s lt
  have row : (fun u => if u ∈ (G.scope a).erase v then x u else 0) ∈ G.others a v :=
    mem_assignments.mpr (by simp +contextual [valid])
  refine sum_pos (live.share_nonneg h s) row (mul_pos ?_ (h.received_pos row))
  rwa [entry_dependsOn a _ x fun u hu => by
    by_cases same : u = v <;> simp [Assignment.set, same, state, hu]]

/-- A bound on the drift between any two states' shares is a slope. -/
theorem slopeAt_of_drift (mem : v ∈ G.scope a) {κ : K}
    (bound : ∀ e, G.Near e μ ν → ∀ s < G.states v, ∀ t < G.states v, ∀ z E,
      (∀ x ∈ G.others a v, ∀ y ∈ G.others a v, z x - z y ≤ E) →
      drift (G.others a v) (G.share ν a v s) (G.share ν a v t) z ≤ κ * E) :
    G.SlopeAt μ ν a v κ := fun e near => by
  refine Close.congr (Close.normalise ?_) (fun _ => round_eq_shares mem)
    fun _ => round_eq_shares mem
  refine ⟨fun _ => live.shares_pos near mem, fun _ => live.shares_pos near.symm mem,
    fun s hs t ht => ?_⟩
  rw [← logTotal_tilt near, ← logTotal_tilt near]
  exact bound e near s hs t ht _ _ fun _ hx _ hy => tilt_sub_le near hx hy

theorem slopeAt_one (mem : v ∈ G.scope a) : G.SlopeAt μ ν a v 1 :=
  live.slopeAt_of_drift mem fun _ near s hs t ht _ _ spread => by
    rw [one_mul]
    exact drift_le (live.share_nonneg near.symm s) (live.share_nonneg near.symm t)
      (live.shares_pos near.symm mem hs) (live.shares_pos near.symm mem ht) spread

theorem slopeAt_of_spread [Complete K] (mem : v ∈ G.scope a) {Δ : K}
    (spread : G.SpreadAtMost a v Δ) : G.SlopeAt μ ν a v (quarterTanh Δ) :=
  live.slopeAt_of_drift mem fun _ near s hs t ht _ _ range => by
    obtain ⟨_, row, _⟩ := exists_pos_of_sum_pos (live.shares_pos near mem hs)
    have close {x y} (hx : x ∈ G.others a v) (hy : y ∈ G.others a v) :=
      spread x (live.mem_joint_of_others hx) y (live.mem_joint_of_others hy)
    have pos {x} (hx : x ∈ G.others a v) := (close hx hx).left_pos
    refine RowsWithin.drift_le ⟨fun x hx => mul_pos (pos hx s hs) (near.symm.received_pos hx),
      fun x hx => mul_pos (pos hx t ht) (near.symm.received_pos hx), fun x hx y hy => ?_⟩ row range
    have := (close hx hy).le s hs t ht
    simp only [share, log_mul, pos, hx, hy, hs, ht, near.symm.received_pos hx,
      near.symm.received_pos hy]
    clear close pos range
    grind

theorem round_pos (h : G.Near e μ ν) (mem : v ∈ G.scope a) :
    ∀ s < G.states v, 0 < G.round μ a v s :=
  (live.slopeAt_one mem e h).left_pos

theorem messages_near (t : Nat) : G.Near (fun _ _ => 0) (G.messages t) (G.messages t) := by
  induction t with
  | zero => exact .flat
  | succ t ih => exact fun _ _ mem => .refl (live.round_pos ih mem)

end Live

/-- A graph whose tables are all positive is live. -/
theorem live_of_pos (states : ∀ v, 0 < G.states v) (pos : ∀ a row, 0 < G.table a row) : G.Live where
  states_pos := states
  table_nonneg a row := Std.le_of_lt (pos a row)
  exists_row _ v _ s lt := ⟨Assignment.set (fun _ => 0) v s,
    fun u => by rw [Assignment.set]; split <;> simp [*], if_pos rfl, pos ..⟩

/-- The errors of any sequence of messages obey the recursion, if each of its steps does. -/
theorem near_errorBound {run : Nat → Messages K V F} {ε κ : Nat → PerEdge K V F} {t : Nat}
    (start : G.Near (fun _ _ => 0) (run 0) (G.messages 0))
    (step : ∀ i < t, G.Near (ε i) (run (i + 1)) (G.round (run i)))
    (slope : ∀ i < t, ∀ a, ∀ v ∈ G.scope a, G.SlopeAt (run i) (G.messages i) a v (κ i a v)) :
    G.Near (G.errorBound ε κ t) (run t) (G.messages t) := by
  induction t with
  | zero => exact start
  | succ t ih =>
    have before := ih (fun i lt => step i (by omega)) fun i lt => slope i (by omega)
    exact fun a v mem => (step t (by omega) a v mem).trans (slope t (by omega) a v mem _ before)

end BPVerify.FactorGraph
