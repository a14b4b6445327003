import BPVerify.Phase.Lemmas

/-! # A sigmoid head that drives the phases of two tokens apart -/

namespace BPVerify.Phase

open Born

variable {K : Type} [ExpField K]

/-- A real number as a 1 × 1 matrix. -/
def scalar (a : K) : Matrix (Amplitude K) 1 1 := fun _ _ => .ofReal a

/-- Queries and keys are the tokens themselves, and values are −½ of them. The scale is √1. -/
def repelling : Head K 2 1 :=
  { query := fun _ => scalar 1, key := fun _ => scalar 1, value := scalar (-(1 / 2)),
    scale := 1, bias := 1 }

/-- Two tokens, `z` and its conjugate: a real number, with opposite errors in its phase. -/
def mirrored (z : Amplitude K) : Tokens K 2 1 := fun j _ => pair z z.conj j

theorem project_scalar (a : K) (z : State K 1) : project (scalar a) z = smul a z := by
  funext k
  obtain rfl : k = 0 := by omega
  simp [project, scalar, smul, Amplitude.total, Amplitude.mul, Amplitude.ofReal, sum_fin_succ]

theorem smul_one {d : Nat} (z : State K d) : smul 1 z = z := by
  funext k
  simp [smul]

private theorem score_mirrored (z : Amplitude K) :
    score repelling (mirrored z) 1 1 = score repelling (mirrored z) 0 0 ∧
    score repelling (mirrored z) 1 0 = score repelling (mirrored z) 0 1 := by
  have same : overlap (mirrored z 1) (mirrored z 1) = overlap (mirrored z 0) (mirrored z 0) :=
    sum_congr fun _ _ => by simp [mirrored, pair, Amplitude.conj]; grobner
  simp only [score, repelling, project_scalar, smul_one]
  exact ⟨by simp only [normalise_eq, smul_overlap, overlap_smul, norm, same],
    by rw [overlap_comm]⟩

/-- One layer multiplies the imaginary part by at least 3/2 times as much as the real part. -/
theorem layer_mirrored (z : Amplitude K) : ∃ a b : K, 0 < a ∧ 3 / 2 * a ≤ b ∧
    layer (gated sigmoid) repelling (mirrored z) = mirrored ⟨a * z.re, b * z.im⟩ := by
  have range := abs_le.mp (abs_score_sub_bias_le (h := repelling (K := K))
    (by simp only [repelling]; grind) (mirrored z) 0 1)
  have half : 1 / 2 ≤ sigmoid (score repelling (mirrored z) 0 1) := by
    rw [← sigmoid_zero, sigmoid_le_sigmoid]
    generalize score repelling (mirrored z) 0 1 = s at range ⊢
    simp only [repelling] at range
    grind
  have own := sigmoid_uncertain (score repelling (mirrored z) 0 0)
  have other := sigmoid_uncertain (score repelling (mirrored z) 0 1)
  clear range
  generalize hp : sigmoid (score repelling (mirrored z) 0 0) = p at own
  generalize hq : sigmoid (score repelling (mirrored z) 0 1) = q at other half
  refine ⟨1 - (p + q) * (1 / 2), 1 - (p - q) * (1 / 2), by grind [Uncertain],
    by grind [Uncertain], ?_⟩
  funext i k
  have value : (repelling (K := K)).value = scalar (-(1 / 2)) := rfl
  rcases fin_two i with rfl | rfl <;>
    simp only [layer, attend, total, Amplitude.total, sum_fin_two, contribution, gated, add,
      score_mirrored z, hp, hq, value, project_scalar] <;>
    generalize (1 / 2 : K) = t <;>
    simp [mirrored, pair, smul, Amplitude.conj] <;> constructor <;> grobner

theorem stack_mirrored (depth : Nat) (z : Amplitude K) : ∃ a b : K,
    0 < a ∧ (3 / 2) ^ depth * a ≤ b ∧
    stack (gated sigmoid) (.replicate depth repelling) (mirrored z) =
      mirrored ⟨a * z.re, b * z.im⟩ := by
  induction depth generalizing z with
  | zero => exact ⟨1, 1, by grind, by grind, by simp [stack]⟩
  | succ depth ih =>
    obtain ⟨a, b, pos, grows, first⟩ := layer_mirrored z
    obtain ⟨a', b', pos', grows', rest⟩ := ih ⟨a * z.re, b * z.im⟩
    have rate : (0 : K) < 3 / 2 := by clear ih; grind
    refine ⟨a' * a, b' * b, mul_pos pos' pos, ?_, ?_⟩
    · have both := mul_le_mul grows' grows (Std.le_of_lt (mul_pos (pow_pos rate _) pos'))
        (Std.le_of_lt (mul_pos rate pos))
      rwa [Lean.Grind.Semiring.pow_succ, show ∀ p r : K, p * r * (a' * a) = p * a' * (r * a) by
        intros; grobner]
    · rw [List.replicate_succ, stack, first, rest, mul_assoc, mul_assoc]

end BPVerify.Phase
