import BPVerify.Algebra.ExpLog
import BPVerify.Errors.Limits

/-!
# Birkhoff's contraction coefficient

Reweight two positive rows by the same factors `exp z`. The logs of their totals move apart by at
most the spread of `z`, and by only `tanh (Δ / 4)` times that if the rows are within `Δ` of each
other. The proof bounds the total variation between the rows, and applies `z` in small steps.
-/

namespace BPVerify

variable {K ι : Type} [ExpField K] {l : List ι} {A B z : ι → K} {x y e Δ : K}

theorem quarterTanh_mul (x : K) : quarterTanh x * (exp (x / 2) + 1) = exp (x / 2) - 1 := by
  have := exp_mul_exp_neg (x / 2)
  have := exp_pos (-(x / 2))
  rw [quarterTanh, Lean.Grind.Field.div_mul, div_eq_iff (by grind)]
  grind

theorem quarterTanh_mono (le : x ≤ y) : quarterTanh x ≤ quarterTanh y := by
  have := exp_pos (-(x / 2))
  have := exp_pos (-(y / 2))
  have : exp (-(y / 2)) ≤ exp (-(x / 2)) := exp_le_exp.mpr (by grind)
  rw [quarterTanh, quarterTanh, div_le_div_iff (by grind) (by grind)]
  grind

theorem quarterTanh_nonneg (nonneg : 0 ≤ x) : 0 ≤ quarterTanh x := by
  have := exp_pos (-(x / 2))
  have : exp (-(x / 2)) ≤ exp 0 := exp_le_exp.mpr (by grind)
  exact div_nonneg (by rw [exp_zero] at this; grind) (by grind)

theorem quarterTanh_lt_one (x : K) : quarterTanh x < 1 := by
  have := exp_pos (-(x / 2))
  rw [quarterTanh, div_lt_iff] <;> grind

theorem quarterTanh_le_self (nonneg : 0 ≤ x) : quarterTanh x ≤ x := by
  have := exp_pos (-(x / 2))
  have := one_add_le_exp (-(x / 2))
  have := mul_nonneg nonneg (exp_nonneg (-(x / 2)))
  rw [quarterTanh, div_le_iff] <;> grind

/-- Two probabilities whose odds differ by a factor of at most `exp Δ` differ by `tanh (Δ / 4)`. -/
theorem sub_le_quarterTanh {a b : K} (nonneg : 0 ≤ Δ) (hb : 0 ≤ b)
    (odds : a * (1 - b) ≤ exp Δ * (b * (1 - a))) : a - b ≤ quarterTanh Δ := by
  have square : exp Δ = exp (Δ / 2) * exp (Δ / 2) := by rw [← exp_add]; congr 1; grind
  have large : 1 ≤ exp (Δ / 2) := by have := one_add_le_exp (Δ / 2); grind
  refine le_of_mul_le_mul_right (c := exp (Δ / 2) + 1) ?_ (by grind)
  rw [quarterTanh_mul]
  rw [square] at odds
  generalize exp (Δ / 2) = τ at large odds
  clear square
  have scale : 0 ≤ (τ - 1) * (τ + 1) * b := mul_nonneg (mul_nonneg (by grind) (by grind)) hb
  have slack : 0 ≤ (τ - 1) * ((1 - (τ + 1) * b) * (1 - (τ + 1) * b)) :=
    mul_nonneg (by grind) (mul_self_nonneg _)
  have scaled := mul_le_mul_of_nonneg_left odds (show 0 ≤ τ + 1 by grind)
  refine le_of_mul_le_mul_right (c := 1 + (τ - 1) * (τ + 1) * b) ?_ (by grind)
  grind

/-- The rows are positive, and their log ratio varies by at most `Δ`. -/
structure RowsWithin (l : List ι) (Δ : K) (A B : ι → K) : Prop where
  left_pos : ∀ i ∈ l, 0 < A i
  right_pos : ∀ i ∈ l, 0 < B i
  le : ∀ i ∈ l, ∀ j ∈ l, (log (A i) - log (B i)) - (log (A j) - log (B j)) ≤ Δ

/-- The mean of `r` under the weights `A`. -/
def mean (l : List ι) (A r : ι → K) : K := (∑ i ∈ l, A i * r i) / sum l A

theorem sum_pos_of_pos {i : ι} (mem : i ∈ l) (pos : ∀ i ∈ l, 0 < A i) : 0 < sum l A :=
  sum_pos (fun j hj => Std.le_of_lt (pos j hj)) mem (pos i mem)

theorem mean_affine (total : 0 < sum l A) (c k : K) (r : ι → K) :
    mean l A (fun i => c + k * r i) = c + k * mean l A r := by
  have expand : ∑ i ∈ l, A i * (c + k * r i) = c * sum l A + k * ∑ i ∈ l, A i * r i := by
    rw [mul_sum, mul_sum, ← sum_add]
    exact sum_congr fun _ _ => by grind
  have := div_mul_cancel (∑ i ∈ l, A i * r i) total
  rw [mean, mean, div_eq_iff total, expand]
  grind

theorem mean_congr {r r' : ι → K} (same : ∀ i, r i = r' i) : mean l A r = mean l A r' := by
  rw [funext same]

namespace RowsWithin

variable (h : RowsWithin l Δ A B)
include h

theorem nonneg {i : ι} (mem : i ∈ l) : 0 ≤ Δ := by
  have := h.le i mem i mem
  grind

theorem cross {i j : ι} (hi : i ∈ l) (hj : j ∈ l) : A i * B j ≤ exp Δ * (B i * A j) := by
  rw [← exp_log (h.left_pos i hi), ← exp_log (h.left_pos j hj), ← exp_log (h.right_pos i hi),
    ← exp_log (h.right_pos j hj)]
  simp only [← exp_add, exp_le_exp]
  have := h.le i hi j hj
  grind

theorem sum_cross {r r' : ι → K} (hr : ∀ i ∈ l, 0 ≤ r i) (hr' : ∀ i ∈ l, 0 ≤ r' i) :
    (∑ i ∈ l, A i * r i) * (∑ j ∈ l, B j * r' j) ≤
      exp Δ * ((∑ i ∈ l, B i * r i) * ∑ j ∈ l, A j * r' j) := by
  rw [sum_mul, sum_mul, mul_sum]
  refine sum_le_sum fun i hi => ?_
  rw [mul_sum, mul_sum, mul_sum]
  refine sum_le_sum fun j hj => ?_
  have := mul_le_mul_of_nonneg_right (h.cross hi hj) (mul_nonneg (hr i hi) (hr' j hj))
  clear hr hr'
  grind

/-- Scaled to sum to one, the rows are within `tanh (Δ / 4)` in total variation. -/
theorem mean_sub_le {i : ι} (mem : i ∈ l) {r : ι → K} (range : ∀ i ∈ l, 0 ≤ r i ∧ r i ≤ 1) :
    mean l A r - mean l B r ≤ quarterTanh Δ := by
  have totalA := sum_pos_of_pos mem h.left_pos
  have totalB := sum_pos_of_pos mem h.right_pos
  have rest {C : ι → K} (total : 0 < sum l C) :
      1 - mean l C r = mean l C fun i => 1 + -1 * r i := by
    rw [mean_affine total]
    grind
  refine sub_le_quarterTanh (h.nonneg mem) (div_nonneg (sum_nonneg fun i hi =>
    mul_nonneg (Std.le_of_lt (h.right_pos i hi)) (range i hi).1) totalB) ?_
  rw [rest totalA, rest totalB]
  simp only [mean, div_mul_div]
  rw [Lean.Grind.Field.mul_div, mul_comm (sum l B), div_le_div_iff (mul_pos totalA totalB)
    (mul_pos totalA totalB)]
  exact mul_le_mul_of_nonneg_right
    (h.sum_cross (fun i hi => (range i hi).1) fun i hi => by have := (range i hi).2; grind)
    (Std.le_of_lt (mul_pos totalA totalB))

/-- Reweighting both rows alike keeps their distance. -/
theorem reweight (z : ι → K) :
    RowsWithin l Δ (fun i => A i * exp (z i)) (fun i => B i * exp (z i)) where
  left_pos i hi := mul_pos (h.left_pos i hi) (exp_pos _)
  right_pos i hi := mul_pos (h.right_pos i hi) (exp_pos _)
  le i hi j hj := by
    have := h.le i hi j hj
    simp only [log_mul, h.left_pos, h.right_pos, hi, hj, exp_pos]
    grind

end RowsWithin

/-- The log of a row's total, after reweighting by `exp z`. -/
def logTotal (l : List ι) (A z : ι → K) : K := log (∑ i ∈ l, A i * exp (z i))

/-- Reweighting moves the log of a total by something between the least and the greatest `z`. -/
theorem logTotal_between (nonneg : ∀ i ∈ l, 0 ≤ A i) (total : 0 < sum l A) {low high : K}
    (range : ∀ i ∈ l, low ≤ z i ∧ z i ≤ high) :
    log (sum l A) + low ≤ logTotal l A z ∧ logTotal l A z ≤ log (sum l A) + high := by
  have below : sum l A * exp low ≤ ∑ i ∈ l, A i * exp (z i) := sum_mul (f := A) _ ▸
    sum_le_sum fun i hi => mul_le_mul_of_nonneg_left (exp_le_exp.mpr (range i hi).1) (nonneg i hi)
  have above : ∑ i ∈ l, A i * exp (z i) ≤ sum l A * exp high := sum_mul (f := A) _ ▸
    sum_le_sum fun i hi => mul_le_mul_of_nonneg_left (exp_le_exp.mpr (range i hi).2) (nonneg i hi)
  have pos := Std.lt_of_lt_of_le (mul_pos total (exp_pos low)) below
  constructor <;> rw [← exp_le_exp, exp_add, logTotal, exp_log total, exp_log pos] <;> assumption

/-- How far reweighting by `exp z` moves the log ratio of the two rows' totals. -/
def drift (l : List ι) (A B z : ι → K) : K :=
  (logTotal l A z - logTotal l B z) - (log (sum l A) - log (sum l B))

/-- Whatever the rows, zeros included, the drift is at most the spread of `z`. -/
theorem drift_le (hA : ∀ i ∈ l, 0 ≤ A i) (hB : ∀ i ∈ l, 0 ≤ B i) (totalA : 0 < sum l A)
    (totalB : 0 < sum l B) (spread : ∀ i ∈ l, ∀ j ∈ l, z i - z j ≤ e) : drift l A B z ≤ e := by
  obtain ⟨low, range⟩ := exists_interval spread
  have first := (logTotal_between hA totalA range).2
  have second := (logTotal_between hB totalB range).1
  clear hA hB spread range
  grind [drift]

theorem drift_add (y z : ι → K) : drift l A B (fun i => y i + z i) =
    drift l A B y + drift l (fun i => A i * exp (y i)) (fun i => B i * exp (y i)) z := by
  simp only [drift, logTotal, exp_add, mul_assoc]
  grind

theorem drift_eq_log_mean {i : ι} (mem : i ∈ l) (h : RowsWithin l Δ A B) : drift l A B z =
    log (mean l A fun i => exp (z i)) - log (mean l B fun i => exp (z i)) := by
  rw [mean, mean, log_div (sum_pos_of_pos mem (h.reweight z).left_pos)
    (sum_pos_of_pos mem h.left_pos), log_div (sum_pos_of_pos mem (h.reweight z).right_pos)
    (sum_pos_of_pos mem h.right_pos), drift, logTotal, logTotal]
  grind

/-- One small step: if the factors `exp z` vary by a ratio of at most `1 + R`. -/
theorem RowsWithin.drift_le_of_ratio (h : RowsWithin l Δ A B) {i : ι} (mem : i ∈ l) {low R : K}
    (pos : 0 < R) (range : ∀ i ∈ l, exp low ≤ exp (z i) ∧ exp (z i) ≤ exp low * (1 + R)) :
    drift l A B z ≤ quarterTanh Δ * R := by
  have unit := mul_pos (exp_pos low) pos
  obtain ⟨r, between, scaled⟩ : ∃ r : ι → K, (∀ i ∈ l, 0 ≤ r i ∧ r i ≤ 1) ∧
      ∀ i, exp (z i) = exp low + exp low * R * r i := by
    refine ⟨fun i => (exp (z i) - exp low) / (exp low * R), fun i hi => ?_, fun i => ?_⟩
    · have := range i hi
      rw [le_div_iff unit, div_le_iff unit]
      grind
    · rw [mul_comm (exp low * R), div_mul_cancel _ unit]
      grind
  have variation := h.mean_sub_le mem between
  have nonneg {C : ι → K} (hC : ∀ i ∈ l, 0 < C i) : 0 ≤ exp low * R * mean l C r :=
    mul_nonneg (Std.le_of_lt unit) (div_nonneg (sum_nonneg fun i hi =>
      mul_nonneg (Std.le_of_lt (hC i hi)) (between i hi).1) (sum_pos_of_pos mem hC))
  have ha := nonneg h.left_pos
  have hb := nonneg h.right_pos
  have slope := mul_nonneg (quarterTanh_nonneg (h.nonneg mem)) (Std.le_of_lt pos)
  rw [drift_eq_log_mean mem h, mean_congr scaled, mean_congr (A := B) scaled,
    mean_affine (sum_pos_of_pos mem h.left_pos), mean_affine (sum_pos_of_pos mem h.right_pos)]
  clear range between scaled nonneg
  have := exp_pos low
  have top : 0 < exp low + exp low * R * mean l A r := by grind
  have bottom : 0 < exp low + exp low * R * mean l B r := by grind
  have ratio : (exp low + exp low * R * mean l A r) / (exp low + exp low * R * mean l B r) ≤
      1 + quarterTanh Δ * R := by
    have := mul_le_mul_of_nonneg_left variation (Std.le_of_lt unit)
    have := mul_nonneg slope hb
    rw [div_le_iff bottom]
    grind
  rw [← log_div top bottom]
  exact Std.le_trans (log_le_sub_one (div_pos top bottom)) (by
    generalize (exp low + exp low * R * mean l A r) / _ = quotient at ratio
    grind)

/-- `n` small steps. -/
theorem RowsWithin.drift_nat_mul_le (h : RowsWithin l Δ A B) {i : ι} (mem : i ∈ l) {low R : K}
    (pos : 0 < R) (range : ∀ i ∈ l, exp low ≤ exp (z i) ∧ exp (z i) ≤ exp low * (1 + R)) (n : Nat) :
    drift l A B (fun i => n * z i) ≤ n * (quarterTanh Δ * R) := by
  induction n with
  | zero =>
    simp only [drift, logTotal, natCast_zero, zero_mul, exp_zero, mul_one]
    clear range
    grind
  | succ n ih =>
    have step := (h.reweight fun i => n * z i).drift_le_of_ratio mem pos range
    simp only [natCast_succ, Lean.Grind.Semiring.right_distrib, one_mul]
    rw [drift_add]
    clear range
    grind

variable [Complete K]

/-- Enough steps make `exp` as good as linear. -/
theorem exists_steps (nonneg : 0 ≤ e) {δ : K} (pos : 0 < δ) :
    ∃ n : Nat, (0 : K) < n ∧ exp (e / n) ≤ 1 + (e + δ) / n := by
  obtain ⟨n, large⟩ := exists_nat_gt (e * (e + δ) / δ)
  have product := mul_nonneg nonneg (show 0 ≤ e + δ by grind)
  have hn : (0 : K) < n := Std.lt_of_le_of_lt (div_nonneg product pos) large
  rw [div_lt_iff pos] at large
  refine ⟨n, hn, ?_⟩
  generalize (n : K) = N at hn large
  have small : e < N := lt_of_mul_lt_mul_right (c := δ) (by have := mul_self_nonneg e; grind) pos
  have tangent : exp (e / N) * (N - e) ≤ N := by
    have := mul_le_mul_of_nonneg_right (exp_mul_one_sub_le (e / N)) (Std.le_of_lt hn)
    rwa [mul_assoc, show (1 - e / N) * N = N - e by have := div_mul_cancel e hn; grind,
      one_mul] at this
  rw [show 1 + (e + δ) / N = (N + e + δ) / N by
    have := div_mul_cancel (e + δ) hn; rw [eq_comm, div_eq_iff hn]; grind, le_div_iff hn]
  generalize exp (e / N) = y at tangent
  have := mul_le_mul_of_nonneg_right tangent (Std.le_of_lt hn)
  exact le_of_mul_le_mul_right (c := N - e) (by grind) (by grind)

/-- Birkhoff's inequality. -/
theorem RowsWithin.drift_le (h : RowsWithin l Δ A B) {i : ι} (mem : i ∈ l)
    (spread : ∀ i ∈ l, ∀ j ∈ l, z i - z j ≤ e) : drift l A B z ≤ quarterTanh Δ * e := by
  have nonneg : 0 ≤ e := by have := spread i mem i mem; clear spread; grind
  obtain ⟨low, range⟩ := exists_interval spread
  clear spread
  refine le_of_forall_le_add fun δ pos => ?_
  obtain ⟨n, hn, linear⟩ := exists_steps nonneg pos
  have small (j : ι) (hj : j ∈ l) : exp (low / n) ≤ exp (z j / n) ∧
      exp (z j / n) ≤ exp (low / n) * (1 + (e + δ) / n) := by
    refine ⟨?_, Std.le_trans ?_ (mul_le_mul_of_nonneg_left linear (exp_nonneg _))⟩
    · rw [exp_le_exp, div_le_iff hn, div_mul_cancel _ hn]
      exact (range j hj).1
    · rw [← exp_add, exp_le_exp, div_le_iff hn, Lean.Grind.Semiring.right_distrib,
        div_mul_cancel _ hn, div_mul_cancel _ hn]
      exact (range j hj).2
  calc drift l A B z = drift l A B fun j => n * (z j / n) := by
        simp only [mul_comm (n : K), div_mul_cancel _ hn]
    _ ≤ n * (quarterTanh Δ * ((e + δ) / n)) :=
        h.drift_nat_mul_le mem (div_pos (by clear range small; grind) hn) small n
    _ = quarterTanh Δ * (e + δ) := by rw [mul_comm, mul_assoc, div_mul_cancel _ hn]
    _ ≤ quarterTanh Δ * e + δ := by
        have := mul_lt_mul_of_pos_right (quarterTanh_lt_one Δ) pos
        clear range small linear
        grind

end BPVerify
