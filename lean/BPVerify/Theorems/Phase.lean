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

/-- So does a stack of such layers, of any depth. -/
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
@[proves "phase.independent"]
theorem contribution_independent (independent : Independent w) (h : Head K n d) {i j : Fin n}
    (query : x i = y i) (key : x j = y j) : contribution w h x i j = contribution w h y i j := by
  rw [contribution, contribution, key,
    independent (score h x i) (score h y i) j (by simp only [score, query, key])]

/-- Under C1 and C4, and if its projections have no biases, attention commutes with a global phase,
and what one token adds at another depends on no third. The phases of tokens relative to each other
can still change. -/
@[proves "phase.level_one"]
theorem level_one (independent : Independent w) (h : Head K n d) (x : Tokens K n d) :
    (∀ u : Amplitude K, u.IsPhase →
      attend w h (fun j => turn u (x j)) = fun i => turn u (attend w h x i)) ∧
    ∀ y i j, x i = y i → x j = y j → contribution w h x i j = contribution w h y i j :=
  ⟨fun _ unit => attend_turn unit w h x, fun _ _ _ => contribution_independent independent h⟩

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
  rw [← Std.not_le, softmax, softmax, own, div_le_div_iff (sum_exp_pos _ j) (sum_exp_pos _ j)]
  have := mul_pos (exp_pos (s j)) more
  grind

/-- Softmax attention commutes with a global phase, at any depth, just as gated attention does. -/
@[refutes "phase.softmax_incompatible"]
theorem softmax_turn (unit : u.IsPhase) (heads : List (Head K n d)) (x : Tokens K n d) :
    stack softmax heads (fun j => turn u (x j)) = fun i => turn u (stack softmax heads x i) :=
  stack_turn unit softmax heads x

/-- What softmax lacks is element independence, C4, as soon as there are two tokens. -/
@[corrects "phase.softmax_incompatible"]
theorem not_independent_softmax {j k : Fin n} (ne : j ≠ k) :
    ¬ Independent (softmax : Normaliser K n) := fun independent => by
  have lower := softmax_competes (fun _ => (0 : K)) ne (show (0 : K) < 1 by grind)
  exact Std.ne_of_lt lower (independent _ _ j (by simp [nudge, single, ne]))

/-- The sigmoid is real and lies between 0 and 1. Its derivative σ(1 − σ) is positive, and is a
polynomial in σ, so it can be differentiated again. It sees one score at a time. -/
@[proves "phase.sigmoid_conditions"]
theorem sigmoid_conditions (s : K) :
    (0 < sigmoid s ∧ sigmoid s < 1) ∧ HasDeriv sigmoid (sigmoid s * (1 - sigmoid s)) s ∧
    0 < sigmoid s * (1 - sigmoid s) ∧ Independent (gated sigmoid : Normaliser K n) :=
  ⟨sigmoid_uncertain s, hasDeriv_sigmoid s,
    mul_pos (sigmoid_uncertain s).1 (sigmoid_uncertain s).one_sub.1,
    fun _ _ _ same => congrArg sigmoid same⟩

/-- The gate σ(s + b) pools the evidence of the score with the prior σ(b), by `updateBelief`. -/
theorem sigmoid_add (s b : K) : sigmoid (s + b) = updateBelief (sigmoid s) (sigmoid b) := by
  rw [← ffn_one_one_zero (sigmoid_uncertain s) (sigmoid_uncertain b)]
  simp [ffn]

/-- A gate that is constant below a threshold has gradient zero there. -/
theorem hasDeriv_zero_of_threshold {t s : K} (flat : ∀ r, r < t → f r = 0) (below : s < t) :
    HasDeriv f 0 s :=
  (Tends.const 0).congr ⟨t - s, by grind, fun r _ close => by
    simp [flat s below, flat r (by grind)]⟩ rfl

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
@[refutes "phase.cubic_range"]
theorem abs_cubic_le {s r : K} (range : |s| ≤ r) : |cubic s| ≤ cubic r := by
  have cube := abs_mul_le (abs_mul_le range range) range
  rw [cubic, cubic]
  generalize s * s * s = a, r * r * r = b at cube ⊢
  rw [abs_le] at *
  grind

/-- Softmax fails C4. ReLU, and any gate that is zero below a threshold, has gradient zero there and
fails C3. The cubic gate fails C2, if C2 is read on the whole line. -/
@[proves "phase.gate_violations"]
theorem gate_violations :
    ¬ Independent (softmax : Normaliser K (n + 2)) ∧ (∀ s : K, s < 0 → HasDeriv relu 0 s) ∧
    (∀ (f : K → K) t, (∀ r, r < t → f r = 0) → ∀ s, s < t → HasDeriv f 0 s) ∧
    ∀ bound : K, ∃ s, bound < cubic s :=
  ⟨not_independent_softmax (j := 0) (k := 1) (by simp),
    fun _ => hasDeriv_zero_of_threshold fun _ _ => by grind [relu],
    fun _ _ flat _ => hasDeriv_zero_of_threshold flat, cubic_unbounded⟩

/-- If the bias starts at −log N with log N > √d, then a ReLU or clamped gate is zero with gradient
zero at every score, for all weights and inputs. So such a head cannot begin to learn. -/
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
@[refutes "phase.level_two"]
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
