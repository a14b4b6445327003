import BPVerify.Export.Tag
import BPVerify.Layer.ConstructionLemmas

/-! # The explicit weights gather two beliefs and pool them -/

namespace BPVerify

variable {K : Type} {n : Nat}

section
variable [OrderedField K] {β : K}

attribute [proves "bp.cross_project"] mulVec_crossProject

attribute [corrects "bp.rank_one_routing", corrects "bp.uniqueness_routing"] construction_peaks

/-- Under hardmax, each head of the construction attends to the token that it points to, and to
no other. -/
@[proves_part "bp.softmax_exact"]
theorem construction_routes (pos : 0 < β) (x : Input K n) (i : Fin n) (h : Fin 2) :
    (construction n β).attention hardmax x i h = single (x.pointer i h) 1 :=
  hardmax_of_peaks (construction_peaks (Std.le_of_lt pos) x i h) pos

/-- Each slot of the construction holds its own head's belief and nothing else. -/
theorem construction_transports (β : K) (s : Fin 2) :
    (construction n β).gain s s = 1 ∧
      (∀ h, h ≠ s → (construction n β).gain s h = 0) ∧
      (construction n β).selfGain s = 0 ∧
      ∀ a wiring i, (construction n β).offset a wiring i s = 0 := by
  simp +contextual [Construction.gain_eq, Construction.selfGain_eq, Layer.offset,
    Construction.slot_eq, dot]

end

variable [ExpField K] {β : K}

/-- Under hardmax, the eight-dimensional construction outputs exactly updateBelief of the two
beliefs pointed to, for any number of tokens, any wiring and all beliefs in [1/20, 19/20]. -/
@[proves "bp.gather_update"]
theorem construction_hardmax_exact (pos : 0 < β) {x : Input K n} (valid : x.Valid) (i : Fin n) :
    (construction n β).output hardmax x i = x.reference i := by
  rw [Layer.output, gather_holds_both pos x i]
  exact Layer.readout_eq_updateBelief rfl rfl fun _ => valid _

/-- With two or more tokens, softmax never puts all its weight on one, whatever the scores. -/
@[qualifies "bp.softmax_exact"]
theorem not_softmax_exact (score : Vec K n) {target other : Fin n} (h : other ≠ target) :
    softmax score target < 1 := by
  have distribution := isDistribution_softmax score target
  have rest := distribution.dot_ite target 0 1
  have : 0 < dot (softmax score) fun j => if j = target then 0 else 1 :=
    sum_pos (fun j _ => mul_nonneg (distribution.nonneg j) (by grind)) (List.mem_finRange other)
      (by simpa [h] using softmax_pos score other)
  grind

attribute [qualifies "bp.softmax_exact"] one_sub_softmax_le

/-- Under softmax with sharpness β, the construction is within 10(n − 1)·exp(−β) of updateBelief,
for any wiring and all beliefs in [1/20, 19/20]. -/
@[qualifies "bp.softmax_exact"]
theorem construction_softmax_error (nonneg : 0 ≤ β) {x : Input K n} (valid : x.Valid) (i : Fin n) :
    |(construction n β).output softmax x i - x.reference i| ≤ softmaxError (n : K) β := by
  let gathered (h : Fin 2) := dot (softmax ((construction n β).score x i h)) x.belief
  have range (h : Fin 2) : InRange (gathered h) := valid.average (isDistribution_softmax _ i)
  have close (h : Fin 2) : |gathered h - x.pointed i h| ≤ 9 / 10 * ((n - 1) * exp (-β)) := by
    have spread : |gathered h - x.pointed i h| ≤ _ :=
      (isDistribution_softmax _ i).abs_dot_sub_le (x.pointer i h) valid
    have leak := one_sub_softmax_le (construction_peaks nonneg x i h)
    rw [beliefLow, beliefHigh] at spread
    grind
  have slots : (construction n β).slot ((construction n β).attention softmax x i) x i = gathered :=
    funext fun s => Construction.slot_eq ..
  rw [Layer.output, slots, Layer.readout_eq_updateBelief rfl rfl range, softmaxError]
  have pooled : |_ - x.reference i| ≤ _ * (|_ - x.pointed i 0| + |_ - x.pointed i 1|) :=
    abs_updateBelief_sub_le (range 0) (valid _) (range 1) (valid _)
  have := close 0
  have := close 1
  clear_value gathered
  grind

end BPVerify
