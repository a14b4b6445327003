import BPVerify.Export.Tag
import BPVerify.Phase.Witnesses
import BPVerify.Relu.Defs

/-! # Phase-coherent attention -/

namespace BPVerify.Phase

open Born Derive

variable {K : Type} [ExpField K] {n d : Nat} {u : Amplitude K} {c : Limits K} {f : K → K}
  {w : Normaliser K n} {h : Head K n d} {x y : Tokens K n d} {ε : K}

/-- Attention whose projections have no biases commutes with a global phase, whatever rule turns
scores into real weights. -/
theorem attend_turn (unit : u.IsPhase) (w : Normaliser K n) (h : Head K n d) (x : Tokens K n d) :
    attend w h (fun j => turn u (x j)) = fun i => turn u (attend w h x i) := by
  funext i k
  simp only [attend, total, contribution, score_turn unit, project_turn, smul_turn]
  exact total_mul u _

/-- A stack of attention layers with no biases commutes with a global phase, at any depth. This
holds for softmax, a gate, and any other rule that gives real weights, so it tells none apart. -/
@[qualifies "phase.level_one", qualifies "phase.softmax_incompatible"]
theorem stack_turn (unit : u.IsPhase) (w : Normaliser K n) (heads : List (Head K n d))
    (x : Tokens K n d) :
    stack w heads (fun j => turn u (x j)) = fun i => turn u (stack w heads x i) := by
  induction heads generalizing x with
  | nil => rfl
  | cons h rest ih =>
    rw [stack, stack, ← ih]
    congr 1
    funext i
    simp only [layer, attend_turn unit, add_turn]

/-- A bias that is added to the output breaks this: only zero is unchanged by the phase −1. -/
theorem bias_eq_zero_of_commutes {out bias : State K d}
    (commutes : add (turn ⟨-1, 0⟩ out) bias = turn ⟨-1, 0⟩ (add out bias)) (k : Fin d) :
    bias k = ⟨0, 0⟩ := by
  have same := congrFun commutes k
  simp only [add, turn, Amplitude.mul, Amplitude.mk.injEq] at same
  ext <;> grind

/-- With element-independent weights, what token j adds at token i depends on those two alone. -/
@[proves "phase.independent", proves_part "phase.level_one"]
theorem contribution_independent (independent : Independent w) (h : Head K n d) {i j : Fin n}
    (query : x i = y i) (key : x j = y j) : contribution w h x i j = contribution w h y i j := by
  rw [contribution, contribution, key,
    independent (score h x i) (score h y i) j (by simp only [score, query, key])]

/-- Raising one score strictly lowers the softmax weight of every other token. -/
@[proves "phase.softmax_competes"]
theorem softmax_competes (s : Vec K n) {j k : Fin n} (ne : j ≠ k) {t : K} (pos : 0 < t) :
    softmax (nudge s k t) j < softmax s j := by
  have own : nudge s k t j = s j := by simp [nudge, single, ne]
  have more : 0 < ∑ i, (exp (nudge s k t i) - exp (s i)) := by
    have raised : exp (s k) < exp (nudge s k t k) := exp_lt_exp.mpr (by simp [nudge, single]; grind)
    refine sum_pos (fun i _ => ?_) (List.mem_finRange k) (by grind)
    have : exp (s i) ≤ exp (nudge s k t i) := exp_le_exp.mpr (by
      by_cases same : i = k <;> simp [nudge, single, same] <;> grind)
    grind
  rw [sum_sub] at more
  rw [← Std.not_le, softmax_eq, softmax_eq, own, div_le_div_iff (sum_exp_pos _ j) (sum_exp_pos _ j)]
  have := mul_pos (exp_pos (s j)) more
  grind

/-- Softmax lacks element independence, C4, as soon as there are two tokens. -/
@[proves_part "phase.gate_violations", qualifies "phase.softmax_incompatible"]
theorem not_independent_softmax {j k : Fin n} (ne : j ≠ k) :
    ¬ Independent (softmax : Normaliser K n) := fun independent => by
  have lower := softmax_competes (fun _ => (0 : K)) ne (show (0 : K) < 1 by grind)
  exact Std.ne_of_lt lower (independent _ _ j (by simp [nudge, single, ne]))

attribute [proves "phase.sigmoid_conditions"] sigmoid_uncertain hasDeriv_sigmoid

/-- The sigmoid's derivative is positive everywhere. -/
@[proves "phase.sigmoid_conditions"]
theorem deriv_sigmoid_pos (s : K) : 0 < deriv sigmoid s := by
  rw [(hasDeriv_sigmoid s).deriv_eq]
  exact mul_pos (sigmoid_uncertain s).1 (sigmoid_uncertain s).one_sub.1

omit [ExpField K] in
/-- Any gate, the sigmoid included, sees one score at a time, and so has C4. -/
@[proves "phase.sigmoid_conditions"]
theorem independent_gated (f : K → K) : Independent (gated f : Normaliser K n) :=
  fun _ _ _ same => congrArg f same

/-- A gate that is zero below a threshold has gradient zero there, and so fails C3. -/
@[proves_part "phase.gate_violations"]
theorem hasDeriv_zero_of_threshold {t s : K} (flat : ∀ r, r < t → f r = 0) (below : s < t) :
    HasDeriv f 0 s :=
  (Tends.const 0).congr ⟨t - s, by grind, fun r _ close => by
    simp [flat s below, flat r (by grind)]⟩ rfl

/-- ReLU has gradient zero at every negative score, and so fails C3. -/
@[proves_part "phase.gate_violations"]
theorem hasDeriv_relu_of_neg {s : K} (neg : s < 0) : HasDeriv relu 0 s :=
  hasDeriv_zero_of_threshold (fun _ _ => by grind [relu]) neg

/-- The cubic gate passes every bound, as scores range over the whole line. -/
@[corrects "phase.cubic_range"]
theorem cubic_unbounded (bound : K) : ∃ s, bound < cubic s := by
  have nonneg : 0 ≤ |bound| + 1 := by grind
  refine ⟨|bound| + 1, ?_⟩
  have cube := mul_nonneg (mul_nonneg nonneg nonneg) nonneg
  rw [cubic]
  generalize (|bound| + 1) * (|bound| + 1) * (|bound| + 1) = z at cube ⊢
  grind

/-- On an operating range |s| ≤ r the cubic gate is bounded, by its value at r. -/
theorem abs_cubic_le {s r : K} (range : |s| ≤ r) : |cubic s| ≤ cubic r := by
  have cube := abs_mul_le (abs_mul_le range range) range
  rw [cubic, cubic]
  generalize s * s * s = a, r * r * r = b at cube ⊢
  rw [abs_le] at *
  grind

/-- On every input and for all weights, the cubic gate's value is bounded by one that depends on the
head's scale and bias alone. -/
@[refutes "phase.cubic_range", qualifies "phase.gate_violations"]
theorem abs_cubic_score_le (nonneg : 0 ≤ h.scale) (x : Tokens K n d) (i j : Fin n) :
    |cubic (score h x i j)| ≤ cubic (h.scale + |h.bias|) :=
  abs_cubic_le (by have := abs_score_sub_bias_le nonneg x i j; grind)

/-- If the bias starts at −log N with log N > √d, then a ReLU or clamped gate is zero with gradient
zero at every score, for all weights and inputs. So such a head cannot begin to learn. -/
@[qualifies "phase.relu_ablation"]
theorem gate_shut (flat : ∀ r, r < 0 → f r = 0) (nonneg : 0 ≤ h.scale) (low : h.scale + h.bias < 0)
    (x : Tokens K n d) (i j : Fin n) : f (score h x i j) = 0 ∧ HasDeriv f 0 (score h x i j) := by
  have range := (abs_le.mp (abs_score_sub_bias_le nonneg x i j)).2
  have below : score h x i j < 0 := by clear flat; grind
  exact ⟨flat _ below, hasDeriv_zero_of_threshold flat below⟩

/-- A layer multiplies a disturbance by at most 1 + nG(M + 2√d·LB/ρ). Here the gate is bounded by M
and L-Lipschitz on the operating range, matrices have norm at most G, values have norm at most B,
and queries and keys have norm at least ρ. -/
theorem layer_within (valid : c.Valid) (tame : Tame c f h) (rx : Regular c h x) (ry : Regular c h y)
    (near : Within ε x y) :
    Within (c.growth n * ε) (layer (gated f) h x) (layer (gated f) h y) := fun i => by
  have bound := norm_add_le (near i)
    (norm_total_le (norm_contribution_sub_le valid tame rx ry near i))
  rw [layer_sub]
  refine Std.le_trans bound (Std.le_of_eq ?_)
  simp only [Limits.growth, Lean.Grind.Field.div_eq_mul_inv]
  generalize c.floor⁻¹ = r
  grobner

/-- A stack multiplies a disturbance by at most that factor to the power of its depth. -/
theorem stack_within (valid : c.Valid) {heads : List (Head K n d)} (tame : ∀ h ∈ heads, Tame c f h)
    (rx : RegularAlong c f heads x) (ry : RegularAlong c f heads y) (near : Within ε x y) :
    Within (c.growth n ^ heads.length * ε) (stack (gated f) heads x) (stack (gated f) heads y) := by
  induction heads generalizing x y ε with
  | nil => rwa [List.length_nil, Lean.Grind.Semiring.pow_zero, one_mul]
  | cons h rest ih =>
    rw [List.length_cons, Lean.Grind.Semiring.pow_succ, mul_assoc]
    exact ih (fun g mem => tame g (.tail _ mem)) rx.2 ry.2
      (layer_within valid (tame h (.head _)) rx.1 ry.1 near)

/-- Turn each token, of norm at most R, by its own phase within δ of 1. With a bounded Lipschitz
gate, bounded matrices and values, and queries and keys bounded away from zero, the outputs move by
at most Λ^depth·δR, where Λ = 1 + nG(M + 2√d·LB/ρ). -/
@[corrects "phase.level_two"]
theorem phase_noise_le (valid : c.Valid) {heads : List (Head K n d)} {noise : State K n}
    {δ size : K} (nonneg : 0 ≤ δ) (tame : ∀ h ∈ heads, Tame c f h)
    (close : ∀ j, Amplitude.normSq ⟨1 - (noise j).re, -(noise j).im⟩ ≤ δ * δ)
    (small : ∀ j, norm (x j) ≤ size) (clean : RegularAlong c f heads x)
    (noisy : RegularAlong c f heads fun j => turn (noise j) (x j)) :
    Within (c.growth n ^ heads.length * (δ * size)) (stack (gated f) heads x)
      (stack (gated f) heads fun j => turn (noise j) (x j)) :=
  stack_within valid tame clean noisy fun j => norm_sub_turn_le nonneg (close j) (small j)

/-- C1 to C4 do not stop phase noise from growing exponentially. Give two equal tokens the phase
errors θ and −θ. A stack of one sigmoid head, repeated, leaves the phase at 0 if θ = 0, and
otherwise multiplies tan θ by at least (3/2)^depth. -/
@[refutes "phase.level_two", qualifies "phase.level_one"]
theorem phase_noise_grows (depth : Nat) {z : Amplitude K} (re : 0 < z.re) (im : 0 ≤ z.im) :
    ∃ out : Amplitude K,
      stack (gated sigmoid) (.replicate depth repelling) (mirrored z) = mirrored out ∧
      0 < out.re ∧ (z.im = 0 → out.im = 0) ∧ (3 / 2) ^ depth * (z.im / z.re) ≤ out.im / out.re := by
  obtain ⟨a, b, pos, grows, same⟩ := stack_mirrored depth z
  refine ⟨_, same, mul_pos pos re, fun zero => by simp [zero], ?_⟩
  have cancel := div_mul_cancel z.im re
  rw [le_div_iff (mul_pos pos re)]
  refine Std.le_trans (Std.le_of_eq ?_) (mul_le_mul_of_nonneg_right grows im)
  generalize z.im / z.re = t, ((3 / 2 : K)) ^ depth = p at cancel ⊢
  grobner

end BPVerify.Phase
