import BPVerify.Belief.Sigmoid
import BPVerify.Phase.Norm

/-! # How a global phase, and how a disturbance, pass through each part of a head -/

namespace BPVerify.Phase

open Born Derive

variable {K : Type} [ExpField K] {n d : Nat} {u : Amplitude K} {c : Limits K} {f : K → K}
  {h : Head K n d} {x y : Tokens K n d} {ε : K}

theorem total_mul (u : Amplitude K) (z : State K n) :
    Amplitude.total (fun k => u.mul (z k)) = u.mul (.total z) := by
  simp only [Amplitude.total, Amplitude.mul, mul_sum, sum_add, sum_sub]

theorem project_turn (W : Matrix (Amplitude K) d d) (u : Amplitude K) (z : State K d) :
    project W (turn u z) = turn u (project W z) := by
  funext row
  simp only [project, turn, ← total_mul]
  congr 1
  funext k
  ext <;> simp only [Amplitude.mul] <;> grobner

theorem project_sub (W : Matrix (Amplitude K) d d) (z w : State K d) :
    sub (project W z) (project W w) = project W (sub z w) := by
  funext row
  ext <;> simp only [project, sub, Amplitude.total, Amplitude.mul, ← sum_sub] <;>
    exact sum_congr fun _ _ => by grobner

theorem smul_turn (a : K) (u : Amplitude K) (z : State K d) :
    smul a (turn u z) = turn u (smul a z) := by
  funext k
  ext <;> simp only [smul, turn, Amplitude.mul] <;> grobner

theorem add_turn (u : Amplitude K) (z w : State K d) :
    add (turn u z) (turn u w) = turn u (add z w) := by
  funext k
  ext <;> simp only [add, turn, Amplitude.mul] <;> grobner

theorem score_turn (unit : u.IsPhase) (h : Head K n d) (x : Tokens K n d) :
    score h (fun j => turn u (x j)) = score h x := by
  funext i j
  simp only [score, project_turn, normalise_eq, norm_turn unit, smul_turn, overlap_turn]
  rw [unit, one_mul]

theorem abs_score_sub_bias_le (nonneg : 0 ≤ h.scale) (x : Tokens K n d) (i j : Fin n) :
    |score h x i j - h.bias| ≤ h.scale := by
  have bound := abs_mul_le (Std.le_of_eq (abs_of_nonneg nonneg))
    (abs_overlap_le_of (norm_normalise_le (project (h.query i) (x i)))
      (norm_normalise_le (project (h.key j) (x j))))
  rw [mul_one, mul_one] at bound
  rwa [score, show ∀ a b : K, a + b - b = a by intros; grobner]

theorem norm_project_sub_le {W : Matrix (Amplitude K) d d} {z w : State K d} (valid : c.Valid)
    (gain : ∀ z, norm (project W z) ≤ c.gain * norm z) (near : norm (sub z w) ≤ ε) :
    norm (sub (project W z) (project W w)) ≤ c.gain * ε :=
  project_sub W z w ▸ Std.le_trans (gain _) (mul_le_mul_of_nonneg_left near valid.gain)

theorem abs_overlap_sub_le {q q' k k' : State K d} {a : K} (hq : norm (sub q q') ≤ a)
    (hk : norm (sub k k') ≤ a) (unit : norm k ≤ 1) (unit' : norm q' ≤ 1) :
    |overlap q k - overlap q' k'| ≤ 2 * a := by
  have first := abs_overlap_le_of hq unit
  have second := abs_overlap_le_of unit' hk
  rw [sub_overlap, mul_one] at first
  rw [overlap_sub, one_mul] at second
  rw [abs_le] at first second ⊢
  clear hq hk unit unit'
  grind

theorem abs_score_sub_le (valid : c.Valid) (tame : Tame c f h) (rx : Regular c h x)
    (ry : Regular c h y) (near : Within ε x y) (i j : Fin n) :
    |score h x i j - score h y i j| ≤ c.scale * (2 * (c.gain * ε / c.floor)) := by
  rw [score, score, tame.scale, show ∀ s a a' b : K, s * a + b - (s * a' + b) = s * (a - a') by
    intros; grobner]
  exact abs_mul_le (Std.le_of_eq (abs_of_nonneg valid.scale))
    (abs_overlap_sub_le
      (norm_normalise_sub_le valid.floor (rx.query i) (ry.query i)
        (norm_project_sub_le valid (tame.query i) (near i)))
      (norm_normalise_sub_le valid.floor (rx.key j) (ry.key j)
        (norm_project_sub_le valid (tame.key j) (near j)))
      (norm_normalise_le _) (norm_normalise_le _))

theorem norm_contribution_sub_le (valid : c.Valid) (tame : Tame c f h) (rx : Regular c h x)
    (ry : Regular c h y) (near : Within ε x y) (i j : Fin n) :
    norm (sub (contribution (gated f) h x i j) (contribution (gated f) h y i j)) ≤
      c.slope * (c.scale * (2 * (c.gain * ε / c.floor))) * c.values + c.ceiling * (c.gain * ε) := by
  have range (z : Tokens K n d) : |score h z i j - h.bias| ≤ c.scale :=
    tame.scale ▸ abs_score_sub_bias_le (tame.scale ▸ valid.scale) z i j
  have split (a b : K) (v w : State K d) :
      sub (smul a v) (smul b w) = add (smul (a - b) v) (smul b (sub v w)) := by
    funext k
    ext <;> simp only [add, sub, smul] <;> grobner
  rw [contribution, contribution, split]
  exact norm_add_le
    (norm_smul_le (Std.le_trans (tame.lipschitz _ _ (range x) (range y))
      (mul_le_mul_of_nonneg_left (abs_score_sub_le valid tame rx ry near i j) valid.slope))
      (rx.value j))
    (norm_smul_le (tame.bounded _ (range y)) (norm_project_sub_le valid tame.value (near j)))

theorem layer_sub (w : Normaliser K n) (h : Head K n d) (x y : Tokens K n d) (i : Fin n) :
    sub (layer w h x i) (layer w h y i) = add (sub (x i) (y i))
      (total fun j => sub (contribution w h x i j) (contribution w h y i j)) := by
  funext k
  ext <;> simp only [layer, attend, add, sub, total, Amplitude.total, sum_sub] <;> grobner

/-- Turning a vector by `u` moves it by |u − 1| times its length. -/
theorem norm_sub_turn_le {z : State K d} {δ size : K} (nonneg : 0 ≤ δ)
    (close : Amplitude.normSq ⟨1 - u.re, -u.im⟩ ≤ δ * δ) (small : norm z ≤ size) :
    norm (sub z (turn u z)) ≤ δ * size := by
  have same : sub z (turn u z) = turn ⟨1 - u.re, -u.im⟩ z := by
    funext k
    ext <;> simp only [sub, turn, Amplitude.mul] <;> grobner
  refine norm_le (mul_nonneg nonneg (Std.le_trans (norm_nonneg z) small)) ?_
  rw [same, overlap_turn, show δ * size * (δ * size) = δ * δ * (size * size) by grobner]
  exact mul_le_mul close (abs_le.mp (abs_overlap_le_of small small)).2
    (born_nonneg (fun _ : Fin 1 => ⟨1 - u.re, -u.im⟩) 0) (overlap_self_nonneg z)

/-- The sigmoid has the derivative σ(1 − σ) everywhere. That is a polynomial in σ, so it can be
differentiated again. -/
theorem hasDeriv_sigmoid (s : K) : HasDeriv sigmoid (sigmoid s * (1 - sigmoid s)) s := by
  have pos : 0 < 1 + exp (-s) := by have := exp_pos (-s); grind
  refine hasDeriv_of_eq ((HasDeriv.const 1 s).div
    ((HasDeriv.const 1 s).add (HasDeriv.id s).neg.exp) (Std.ne_of_lt pos).symm) ?_
  rw [div_eq_iff pos, sigmoid]
  have cancel := div_mul_cancel 1 pos
  generalize 1 / (1 + exp (-s)) = p at cancel ⊢
  grobner

theorem abs_sigmoid_sub_le (s t : K) : |sigmoid s - sigmoid t| ≤ |s - t| := by
  have ordered (s t : K) (le : t ≤ s) : |sigmoid s - sigmoid t| ≤ |s - t| := by
    have hs := sigmoid_uncertain s
    have ht := sigmoid_uncertain t
    have slope := logit_sub_mul_le ht hs
    have rises := sigmoid_le_sigmoid.mpr le
    have small := mul_le_mul_of_nonneg_left (mul_le_mul (Std.le_of_lt hs.2)
      (Std.le_of_lt ht.one_sub.2) (Std.le_of_lt hs.1) (Std.le_of_lt ht.one_sub.1))
      (show 0 ≤ s - t by grind)
    rw [logit_sigmoid, logit_sigmoid] at slope
    rw [abs_of_nonneg (by grind), abs_of_nonneg (by grind)]
    grind
  rcases Std.le_total (a := t) (b := s) with le | le
  · exact ordered s t le
  · rw [abs_sub_comm, abs_sub_comm s]
    exact ordered t s le

end BPVerify.Phase
