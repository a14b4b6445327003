import BPVerify.Real.Exponential
import BPVerify.Theorems.Phase

/-!
# The phase theorems over the real numbers

Each theorem that has hypotheses is applied here at `Real`, to data that meets them all.
-/

namespace BPVerify.Phase.Reals

open Born

/-- Two tokens, both 1. -/
noncomputable def ones : Tokens Real 2 1 := fun _ _ => .ofReal 1

/-- The phases 1 and i. -/
noncomputable def noise : State Real 2 := pair (.ofReal 1) ⟨0, 1⟩

/-- Every limit is 1. -/
noncomputable def limits : Limits Real := ⟨1, 1, 1, 1, 1, 1⟩

private theorem pos : (0 : Real) < 1 := by grind

private theorem unit (j : Fin 2) : (noise j).IsPhase := by
  rcases fin_two j with rfl | rfl
  · exact isPhase_one
  · simp [noise, pair, Amplitude.IsPhase, Amplitude.normSq]

private theorem norm_ones (j : Fin 2) : norm (ones j) = 1 :=
  norm_eq (Std.le_of_lt pos) (by simp [overlap, ones, Amplitude.ofReal, sum_fin_succ])

private theorem valid : limits.Valid := by constructor <;> simp only [limits] <;> grind

private theorem shrinks (z : State Real 1) : norm (project (scalar (-(1 / 2))) z) ≤ 1 * norm z :=
  project_scalar _ z ▸ norm_smul_le (by grind) (Std.le_refl _)

theorem tame : Tame limits sigmoid (repelling : Head Real 2 1) where
  scale := rfl
  bounded s _ := by have := sigmoid_uncertain s; simp only [limits]; grind [Uncertain]
  lipschitz s t _ _ := by simpa [limits] using abs_sigmoid_sub_le s t
  query _ z := by simp [repelling, limits, project_scalar, smul_one]
  key _ z := by simp [repelling, limits, project_scalar, smul_one]
  value := shrinks

theorem regular {x : Tokens Real 2 1} (h : ∀ j, norm (x j) = 1) : Regular limits repelling x where
  query j := by simp [repelling, limits, project_scalar, smul_one, h]
  key j := by simp [repelling, limits, project_scalar, smul_one, h]
  value j := by have := shrinks (x j); rwa [h, one_mul] at this

theorem bounded_noise : Within (limits.growth 2 ^ 1 * (2 * 1))
    (stack (gated sigmoid) [repelling] ones)
    (stack (gated sigmoid) [repelling] fun j => turn (noise j) (ones j)) :=
  phase_noise_le valid (heads := [repelling]) (by grind) (by simpa using tame)
    (fun j => by
      rcases fin_two j with rfl | rfl <;>
        simp [noise, pair, Amplitude.normSq, Amplitude.ofReal] <;> grind)
    (fun j => Std.le_of_eq (norm_ones j)) ⟨regular norm_ones, trivial⟩
    ⟨regular fun j => (norm_turn (unit j) _).trans (norm_ones j), trivial⟩

theorem growing_noise : ∃ out : Amplitude Real,
    stack (gated sigmoid) (.replicate 20 repelling) (mirrored ⟨1, 1⟩) = mirrored out ∧
    (3 / 2) ^ 20 * (1 / 1) ≤ out.im / out.re :=
  (phase_noise_grows 20 (z := ⟨1, 1⟩) pos (Std.le_of_lt pos)).imp fun _ h => ⟨h.1, h.2.2.2⟩

theorem global_phase : stack softmax [repelling] (fun j => turn (noise 1) (ones j)) =
    fun i => turn (noise 1) (stack softmax [repelling] ones i) := stack_turn (unit 1) _ _ _

theorem independent : contribution (gated sigmoid) repelling ones 0 0 =
    contribution (gated sigmoid) repelling (pair (ones 0) (turn (noise 1) (ones 1))) 0 0 :=
  contribution_independent (independent_gated sigmoid) repelling rfl rfl

theorem competes : softmax (nudge (fun _ : Fin 2 => (0 : Real)) 1 1) 0 <
    softmax (fun _ : Fin 2 => 0) 0 := softmax_competes _ (by decide) pos

theorem cubic_range : |cubic (score repelling ones 0 1)| ≤ cubic (1 + |1|) :=
  abs_cubic_score_le (h := repelling) (Std.le_of_lt pos) ones 0 1

theorem shut : relu (score (K := Real) { repelling with bias := -2 } ones 0 1) = 0 :=
  (gate_shut (K := Real) (h := { repelling with bias := -2 }) (f := relu)
    (fun _ _ => by grind [relu]) (Std.le_of_lt pos)
    (by simp only [repelling]; grind) ones 0 1).1

end BPVerify.Phase.Reals
