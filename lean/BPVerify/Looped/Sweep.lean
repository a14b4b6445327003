import BPVerify.Looped.Defs
import BPVerify.Looped.Enclosures

/-!
# The MLP against sum-product's step, on a range of slots

Their difference is a sum of softplus units. It is computed in whole numbers at evenly spaced slots,
from a table of tangents, and between those slots each unit stays near its chord.
-/

namespace BPVerify.Looped

open Lean.Grind Certificate

variable {K : Type} [ExpField K] {T : Nat}

/-- The `k`-th number of 48 bits in the table `T`. -/
def cell (T k : Nat) : Nat := Nat.mod (Nat.shiftRight T (Nat.mul 48 k)) 281474976710656

/-- Cells `2 i` and `2 i + 1` hold softplus and its slope at `-(i + 1) / 64`, times `2⁴⁸`. -/
def Tabulates (T i : Nat) : Prop :=
  let value := mkRat (cell T (2 * i)) (2 ^ 48)
  let slope := mkRat (cell T (2 * i + 1)) (2 ^ 48)
  IsLog slope (-((i + 1) / 64) - value) ∧ IsLog (1 - slope) (-value)
deriving Decidable

/-- About `2⁸⁰ softplus (-t / 2³²)`. The kernel is quicker on bare operations than on notation. -/
def tail (T t : Nat) : Nat :=
  let i := Nat.div t 67108864
  bif Nat.ble 768 i then 0 else Nat.add (Nat.mul (cell T (Nat.mul 2 i)) 4294967296)
    (Nat.mul (cell T (Nat.add (Nat.mul 2 i) 1)) (Nat.sub 67108864 (Nat.mod t 67108864)))

/-- About `2⁸⁰ softplus (y / 2³²)`. -/
def roughSoftplus (T : Nat) : Int → Nat
  | .ofNat t => Nat.add (Nat.mul t 281474976710656) (tail T t)
  | .negSucc t => tail T (Nat.succ t)

/-- A unit in whole numbers: its input at slot `j` is about `(offset + slope * j) / 2³²`. -/
structure Ridge where
  height : Int
  slope : Int
  offset : Int

/-- The units' total at slot `j`. -/
def ridgeTotal (T : Nat) (j : Int) : List Ridge → Int
  | [] => 0
  | ⟨height, slope, offset⟩ :: rest => Int.add
    (Int.mul height (.ofNat (roughSoftplus T (Int.add offset (Int.mul slope j)))))
    (ridgeTotal T j rest)

/-- Approximate logs of a table's three ratios. -/
structure Logs where
  l01 : Rat
  l10 : Rat
  l11 : Rat
deriving Inhabited

/-- They are within `logError` of the logs `t`. -/
def Logs.Near (l : Logs) (t : Nat → Nat → K) : Prop := |t 0 1 - ofRat l.l01| ≤ ofRat logError ∧
  |t 1 0 - ofRat l.l10| ≤ ofRat logError ∧ |t 1 1 - ofRat l.l11| ≤ ofRat logError

/-- The MLP's units, and two that subtract sum-product's step. -/
def Model.difference (M : Model) : List Neuron :=
  ⟨1, -1, 0, 1, 0, -1⟩ :: ⟨1, 0, 1, 0, 0, 1⟩ :: M.neurons

/-- The slots are `step` apart, and every unit's height is a multiple of `1 / scale`. -/
structure Grid where
  step : Rat
  scale : Nat

namespace Grid

variable (g : Grid) (M : Model)

/-- The grid suits the model. -/
def Fits : Prop := 0 < g.step ∧ 0 < g.scale ∧ ∀ n ∈ M.difference,
  |n.slot * g.step| ≤ 1 / 2 ∧ ((n.height * g.scale).floor : Rat) = n.height * g.scale
deriving Decidable

/-- A unit on the slots from `-reach` upwards. -/
def ridge (l : Logs) (reach : Rat) (n : Neuron) : Ridge where
  height := (n.height * g.scale).floor
  slope := (n.slot * g.step * 2 ^ 32).floor
  offset :=
    ((n.w01 * l.l01 + n.w10 * l.l10 + n.w11 * l.l11 + n.bias - n.slot * reach) * 2 ^ 32).floor

/-- How far a unit's computed softplus can be from the true one, at a slot of the grid. -/
def nodeError (n : Neuron) : Rat := 101 / 1000000 + (|n.w01| + |n.w10| + |n.w11|) * logError

/-- Half of the most that a unit's chord can be above it. -/
def sag (n : Neuron) : Rat := n.slot * g.step * (n.slot * g.step) / 28

/-- What the error can be beyond its computed values at the slots. -/
def slack : Rat := logError + |∑ n ∈ M.difference, n.height * g.sag n| +
  ∑ n ∈ M.difference, |n.height| * (nodeError n + g.sag n)

/-- One less than the number of steps from `-reach` to `reach`. -/
def steps (reach : Rat) : Nat := (2 * reach / g.step).floor.toNat

/-- The greatest of `f 0, …, f n`. -/
def peak (f : Nat → Nat) : Nat → Nat
  | 0 => f 0
  | n + 1 => bif Nat.ble (f (n + 1)) (peak f n) then peak f n else f (n + 1)

/-- The largest computed error at a slot. -/
def worst (T : Nat) (l : Logs) (reach : Rat) : Rat :=
  let ridges := M.difference.map (g.ridge l reach)
  let constant := ((M.bias - l.l01) * (g.scale * 2 ^ 80)).floor
  (peak (fun j => (Int.add (ridgeTotal T (.ofNat j) ridges) constant).natAbs) (g.steps reach + 1)
    + 1) / (g.scale * 2 ^ 80)

end Grid

theorem ofRat_logError : (ofRat logError : K) = 1 / 131072 := by
  simp only [logError, ofRat_div, ofRat_ofNat]

private theorem tangent_near {value slope x r : K} (uncertain : Uncertain slope)
    (own : |log slope - (x - value)| ≤ 1 / 131072) (rest : |log (1 - slope) - -value| ≤ 1 / 131072)
    (low : 0 ≤ r) (high : r ≤ 1 / 64) : |softplus (x + r) - (value + slope * r)| ≤ 1 / 10000 := by
  have contact : softplus (logit slope) = -log (1 - slope) := exp_injective (by
    have := div_mul_cancel slope uncertain.one_sub.1
    rw [exp_softplus, exp_logit uncertain, exp_neg, exp_log uncertain.one_sub.1, eq_comm,
      div_eq_iff uncertain.one_sub.1, odds]
    clear own rest
    grind)
  rw [abs_le] at own rest
  have shift : |x - logit slope| ≤ 2 / 131072 := by
    rw [logit_eq_log_sub_log uncertain]; clear contact; grind
  have near : |x + r - logit slope| ≤ 1 / 63 := by clear contact own rest; grind
  have below := tangent_le_softplus (logit slope) (x + r)
  have above := softplus_le_tangent (Std.le_trans near (by grind))
  have square := (abs_le.mp (abs_mul_le near near)).2
  have moved := abs_le.mp (abs_mul_le (show |slope| ≤ 1 by
    have := uncertain.1; have := uncertain.2; clear below above square near shift; grind) shift)
  rw [sigmoid_logit uncertain, contact] at below above
  clear contact shift near own
  exact abs_le.mpr (by grind)

private theorem cast_literal (n : Nat) : ((no_index (OfNat.ofNat n) : Nat) : K) = OfNat.ofNat n :=
  (Semiring.ofNat_eq_natCast n).symm

theorem tail_near (table : ∀ i < 768, Tabulates T i) (t : Nat) :
    |softplus (-((t : K) / 2 ^ 32)) - (tail T t : K) / 2 ^ 80| ≤ 1 / 10000 := by
  show |_ - ((bif Nat.ble 768 (t / 67108864) then 0 else cell T (2 * (t / 67108864)) * 4294967296 +
    cell T (2 * (t / 67108864) + 1) * (67108864 - t % 67108864) : Nat) : K) / _| ≤ _
  by_cases far : 768 ≤ t / 67108864
  · have large := natCast_le (K := K) (show 51539607552 ≤ t by omega)
    have twelve := Std.le_trans (ofRat_le (K := K) (show 10000 ≤ expBelow 12 by decide +kernel))
      (expBelow_le 12)
    rw [Nat.ble_eq_true_of_le far, cond, natCast_zero, zero_div, sub_zero]
    simp only [cast_literal, ofRat_ofNat] at large twelve
    generalize (t : K) = x at large
    have small : exp (-(x / 2 ^ 32)) ≤ 1 / 10000 := by
      have := (exp_le_exp (x := 12) (y := x / 2 ^ 32)).mpr (by clear twelve far table; grind)
      rw [exp_neg, div_le_iff (exp_pos _)]
      clear far table
      grind
    have above := one_add_le_exp (softplus (-(x / 2 ^ 32)))
    have pos := exp_pos (-(x / 2 ^ 32))
    have below := (exp_le_exp (x := 0) (y := softplus (-(x / 2 ^ 32)))).mp (by
      rw [exp_zero, exp_softplus]; clear far table above; grind)
    rw [exp_softplus] at above
    clear far table twelve large
    grind
  · obtain ⟨own, rest⟩ := table (t / 67108864) (by omega)
    have whole := congrArg (Nat.cast (R := K))
      (show t + (67108864 - t % 67108864) = (t / 67108864 + 1) * 67108864 by omega)
    have high := natCast_le (K := K) (Nat.sub_le 67108864 (t % 67108864))
    have low := natCast_nonneg (K := K) (67108864 - t % 67108864)
    rw [show Nat.ble 768 (t / 67108864) = false from
      Bool.eq_false_iff.mpr (mt Nat.le_of_ble_eq_true far), cond]
    have uncertain := And.intro (own.pos (K := K)) (rest.pos (K := K))
    replace own := own.near (K := K)
    replace rest := rest.near (K := K)
    generalize 67108864 - t % 67108864 = r at *
    generalize cell T (2 * (t / 67108864)) = value at *
    generalize cell T (2 * (t / 67108864) + 1) = slope at *
    generalize t / 67108864 = i at *
    simp only [ofRat_logError, ofRat_sub, ofRat_neg, ofRat_div, ofRat_add, ofRat_natCast,
      ofRat_ofNat, ofRat_mkRat _ (show 2 ^ 48 ≠ 0 by decide), Ring.intCast_natCast,
      Semiring.natCast_add, Semiring.natCast_mul, Semiring.natCast_pow, cast_literal]
      at own rest uncertain whole high ⊢
    clear far table
    generalize (r : K) = r, (value : K) = value, (slope : K) = slope, (i : K) = i, (t : K) = t at *
    have near := tangent_near (r := r / 2 ^ 32) ⟨uncertain.1, by clear own rest; grind⟩ own rest
      (by clear own rest; grind) (by clear own rest; grind)
    clear own rest uncertain
    rw [show -((i + 1) / 64) + r / 2 ^ 32 = -(t / 2 ^ 32) by clear near; grind] at near
    rw [abs_le] at near ⊢
    clear whole
    grind

theorem roughSoftplus_near (table : ∀ i < 768, Tabulates T i) (y : Int) :
    |softplus ((y : K) / 2 ^ 32) - (roughSoftplus T y : K) / 2 ^ 80| ≤ 1 / 10000 := by
  rcases y with t | t
  · have near := tail_near (K := K) table t
    show |softplus (((t : Int) : K) / _) - ((t * 281474976710656 + tail T t : Nat) : K) / _| ≤ _
    rw [softplus_neg] at near
    simp only [Ring.intCast_natCast, Semiring.natCast_add, Semiring.natCast_mul, cast_literal]
    generalize (tail T t : K) = rest, (t : K) = x at near
    clear table
    grind
  · rw [show ((Int.negSucc t : Int) : K) / 2 ^ 32 = -(((t + 1 : Nat) : K) / 2 ^ 32) by
      rw [← Int.neg_ofNat_succ, Ring.intCast_neg, Ring.intCast_natCast]
      generalize ((t + 1 : Nat) : K) = x
      grind]
    exact tail_near table (t + 1)

theorem cast_ridgeTotal (j : Int) (ridges : List Ridge) : (ridgeTotal T j ridges : K) =
    ∑ r ∈ ridges, (r.height : K) * roughSoftplus T (r.offset + r.slope * j) := by
  induction ridges with
  | nil => exact Ring.intCast_zero
  | cons r rest ih =>
    show ((r.height * (roughSoftplus T (r.offset + r.slope * j) : Nat) + _ : Int) : K) = _
    rw [Ring.intCast_add, Ring.intCast_mul, Ring.intCast_natCast, ih, sum_cons]

theorem Model.mlp_sub_exactStep (M : Model) (t : Nat → Nat → K) (x : K) :
    M.mlp t x - exactStep t x =
      ofRat M.bias - t 0 1 + ∑ n ∈ M.difference, ofRat n.height * softplus (n.input t x) := by
  have first : Neuron.input ⟨1, -1, 0, 1, 0, -1⟩ t x = t 1 1 + x - t 0 1 := by
    simp only [Neuron.input, ofRat_neg, ofRat_ofNat]; grind
  have second : Neuron.input ⟨1, 0, 1, 0, 0, 1⟩ t x = t 1 0 + x - 0 := by
    simp only [Neuron.input, ofRat_ofNat]; grind
  simp only [difference, sum_cons, first, second, mlp, exactStep, logAdd_eq, ofRat_neg, ofRat_ofNat]
  clear first second
  grind

/-- Every point of `[0, (n + 1) step]` lies between two neighbouring multiples of `step`. -/
private theorem exists_step {step x : K} (pos : 0 < step) (low : 0 ≤ x) :
    ∀ n : Nat, x ≤ (n + 1) * step → ∃ j ≤ n, ∃ s, 0 ≤ s ∧ s ≤ 1 ∧ x = (j + s) * step := by
  have here (j : Nat) (low : j * step ≤ x) (high : x ≤ (j + 1) * step) :
      ∃ s, 0 ≤ s ∧ s ≤ 1 ∧ x = (j + s) * step := by
    generalize (j : K) = j at low high
    have := div_mul_cancel (x - j * step) pos
    exact ⟨(x - j * step) / step, div_nonneg (by grind) pos,
      (div_le_iff pos).mpr (by grind), by grind⟩
  intro n high
  induction n with
  | zero => exact ⟨0, Nat.le_refl 0, here 0 (by rwa [natCast_zero, zero_mul]) high⟩
  | succ n ih =>
    rcases Std.le_total (a := x) (b := (n + 1) * step) with le | le
    · exact (ih le).imp fun j h => ⟨by omega, h.2⟩
    · exact ⟨n + 1, Nat.le_refl _, here _ (by rwa [natCast_succ]) high⟩

private theorem abs_mix_le {a b s e : K} (low : 0 ≤ s) (high : s ≤ 1) (ha : |a| ≤ e)
    (hb : |b| ≤ e) : |(1 - s) * a + s * b| ≤ e := by
  have left := abs_le.mp (abs_mul_le (show |1 - s| ≤ 1 - s by grind) ha)
  have right := abs_le.mp (abs_mul_le (show |s| ≤ s by grind) hb)
  clear ha hb
  exact abs_le.mpr (by grind)

namespace Grid

variable {g : Grid} {M : Model} {l : Logs} {t : Nat → Nat → K} {reach : Rat} {j : Nat}

theorem le_peak (f : Nat → Nat) {n : Nat} (le : j ≤ n) : f j ≤ peak f n := by
  induction n <;> grind [peak, Nat.ble_eq]

/-- A unit's computed softplus at slot `j`. -/
def node (g : Grid) (T : Nat) (l : Logs) (reach : Rat) (j : Nat) (n : Neuron) : K :=
  roughSoftplus T ((g.ridge l reach n).offset + (g.ridge l reach n).slope * j) / 2 ^ 80

theorem node_near (table : ∀ i < 768, Tabulates T i) (logs : l.Near t) (few : j ≤ 4096)
    (n : Neuron) :
    |softplus (n.input t (j * ofRat g.step - ofRat reach)) - g.node T l reach j n| ≤
      ofRat (nodeError n) := by
  have rough := roughSoftplus_near (K := K) table
    ((g.ridge l reach n).offset + (g.ridge l reach n).slope * j)
  have moved : |n.input t (j * ofRat g.step - ofRat reach) -
      (((g.ridge l reach n).offset + (g.ridge l reach n).slope * j : Int) : K) / 2 ^ 32| ≤
      ofRat (nodeError n) - 1 / 10000 := by
    have offset : ((g.ridge l reach n).offset : K) ≤ _ ∧ _ ≤ ((g.ridge l reach n).offset : K) + 1 :=
      floor_near _
    have slope : ((g.ridge l reach n).slope : K) ≤ _ ∧ _ ≤ ((g.ridge l reach n).slope : K) + 1 :=
      floor_near _
    have low := mul_le_mul_of_nonneg_right slope.1 (natCast_nonneg j)
    have high := mul_le_mul_of_nonneg_right slope.2 (natCast_nonneg j)
    have count := natCast_le (K := K) few
    have pos := natCast_nonneg (K := K) j
    have w01 := abs_le.mp (abs_mul_le (Std.le_refl |(ofRat n.w01 : K)|) logs.1)
    have w10 := abs_le.mp (abs_mul_le (Std.le_refl |(ofRat n.w10 : K)|) logs.2.1)
    have w11 := abs_le.mp (abs_mul_le (Std.le_refl |(ofRat n.w11 : K)|) logs.2.2)
    clear slope rough table logs few
    simp only [Neuron.input, nodeError, ofRat_add, ofRat_sub, ofRat_mul, ofRat_div, ofRat_pow,
      ofRat_abs, ofRat_ofNat, Ring.intCast_add, Ring.intCast_mul, Ring.intCast_natCast,
      cast_literal] at offset low high count ⊢
    generalize ((g.ridge l reach n).offset : K) = b, ((g.ridge l reach n).slope : K) = w,
      (j : K) = j, |(ofRat n.w01 : K)| = a01, |(ofRat n.w10 : K)| = a10,
      |(ofRat n.w11 : K)| = a11 at *
    exact abs_le.mpr ⟨by grind, by grind⟩
  have := abs_le.mp (abs_softplus_sub_le moved)
  rw [abs_le] at rough ⊢
  rw [node]
  generalize (g.ridge l reach n).offset + (g.ridge l reach n).slope * j = y at this rough
  generalize (roughSoftplus T y : K) = computed, (y : K) = y at this rough
  clear moved table logs few
  grind

theorem nodes_le_worst (fits : g.Fits M) (inside : j ≤ g.steps reach + 1) :
    |ofRat M.bias - ofRat l.l01 + ∑ n ∈ M.difference, (ofRat n.height : K) * g.node T l reach j n| ≤
      ofRat (g.worst M T l reach) := by
  have unit : (0 : K) < g.scale * 2 ^ 80 := mul_pos (natCast_pos fits.2.1) (by clear inside; grind)
  have total : (ridgeTotal T j (M.difference.map (g.ridge l reach)) : K) =
      (∑ n ∈ M.difference, ofRat n.height * g.node T l reach j n) * (g.scale * 2 ^ 80) := by
    rw [cast_ridgeTotal, sum_map, sum_mul]
    refine sum_congr fun n mem => ?_
    have height := congrArg (ofRat (K := K)) (fits.2.2 n mem).2
    rw [ofRat_intCast, ofRat_mul, ofRat_natCast] at height
    rw [node, show ((g.ridge l reach n).height : K) = _ from height]
    generalize (roughSoftplus T _ : K) = value, (g.scale : K) = scale
    clear height unit inside mem fits
    grind
  have constant := floor_near (K := K) ((M.bias - l.l01) * (g.scale * 2 ^ 80))
  simp only [worst, ofRat_div, ofRat_add, ofRat_sub, ofRat_mul, ofRat_pow, ofRat_natCast,
    ofRat_ofNat] at constant ⊢
  generalize ((M.bias - l.l01) * (g.scale * 2 ^ 80)).floor = c at constant
  have bound := abs_le.mp (Std.le_trans
    (Ring.intCast_natCast (α := K) _ ▸
      abs_cast_le (ridgeTotal T j (M.difference.map (g.ridge l reach)) + c))
    (natCast_le (le_peak (fun j =>
      (Int.add (ridgeTotal T (.ofNat j) (M.difference.map (g.ridge l reach))) c).natAbs) inside)))
  rw [Ring.intCast_add, total] at bound
  rw [le_div_iff unit, ← abs_of_nonneg (Std.le_of_lt unit), ← abs_mul, abs_le]
  generalize (peak _ _ : K) = most, (c : K) = c, (g.scale : K) * 2 ^ 80 = scale at bound constant
  clear total unit inside fits
  grind

/-- On the whole range, the MLP is within the computed bound of sum-product's step. -/
theorem mlp_near (table : ∀ i < 768, Tabulates T i) (fits : g.Fits M) (logs : l.Near t)
    (few : g.steps reach < 4096) (covers : 2 * reach ≤ (g.steps reach + 1) * g.step) {x : K}
    (inside : |x| ≤ ofRat reach) :
    |M.mlp t x - exactStep t x| ≤ ofRat (g.worst M T l reach + g.slack M) := by
  replace covers := ofRat_le (K := K) covers
  simp only [ofRat_mul, ofRat_add, ofRat_natCast, ofRat_ofNat] at covers
  obtain ⟨j, le, s, low, high, place⟩ := exists_step (x := x + ofRat reach) (ofRat_pos fits.1)
    (by clear covers few; grind) (g.steps reach) (Std.le_trans (by clear covers few; grind) covers)
  have each (n : Neuron) (mem : n ∈ M.difference) :
      |ofRat n.height * softplus (n.input t x) + ofRat n.height * ofRat (g.sag n) -
        ((1 - s) * (ofRat n.height * g.node T l reach j n) +
          s * (ofRat n.height * g.node T l reach (j + 1) n))| ≤
      |ofRat n.height| * (ofRat (nodeError n) + ofRat (g.sag n)) := by
    have short := ofRat_le (K := K) (fits.2.2 n mem).1
    simp only [ofRat_abs, ofRat_mul, ofRat_div, ofRat_ofNat] at short
    have ends := abs_le.mp (abs_mix_le low high
      (node_near (g := g) (reach := reach) (j := j) table logs (by omega) n)
      (node_near (g := g) (reach := reach) (j := j + 1) table logs (by omega) n))
    have chord := chord_sub_softplus (n.input t (j * ofRat g.step - ofRat reach)) short low high
    have along (c : K) :
        n.input t (j * ofRat g.step - ofRat reach) + ofRat n.slot * ofRat g.step * c =
        n.input t ((j + c) * ofRat g.step - ofRat reach) := by
      simp only [Neuron.input]
      generalize (j : K) = j
      clear ends chord place covers short inside
      grind
    have next := along 1
    rw [mul_one, ← natCast_succ] at next
    rw [along, next, ← place, show x + ofRat reach - ofRat reach = x by
      clear ends chord along next place covers short inside; grind] at chord
    have inner : |softplus (n.input t x) + ofRat (g.sag n) -
        ((1 - s) * g.node T l reach j n + s * g.node T l reach (j + 1) n)| ≤
        ofRat (nodeError n) + ofRat (g.sag n) := by
      simp only [sag, ofRat_div, ofRat_mul, ofRat_ofNat]
      generalize softplus (n.input t (j * ofRat g.step - ofRat reach)) = first,
        softplus (n.input t ((j + 1 : Nat) * ofRat g.step - ofRat reach)) = second at ends chord
      clear along next place covers short inside few le table
      exact abs_le.mpr (by grind)
    refine Std.le_trans (Std.le_of_eq (congrArg abs ?_)) (abs_mul_le (Std.le_refl _) inner)
    clear along next place covers short inside few le table ends chord inner
    grind
  have sums := abs_le.mp (Std.le_trans abs_sum_le (sum_le_sum each))
  rw [sum_sub, sum_add, sum_add, ← mul_sum, ← mul_sum] at sums
  have ends := abs_le.mp (abs_mix_le low high
    (nodes_le_worst (T := T) (l := l) (reach := reach) (j := j) fits (by omega))
    (nodes_le_worst (T := T) (l := l) (reach := reach) (j := j + 1) fits (by omega)))
  have own := abs_le.mp logs.1
  have shift := abs_le.mp (Std.le_refl |∑ n ∈ M.difference, (ofRat n.height : K) * ofRat (g.sag n)|)
  simp only [Model.mlp_sub_exactStep, slack, ofRat_add, ofRat_abs, ofRat_sum, ofRat_mul]
  generalize |∑ n ∈ M.difference, (ofRat n.height : K) * ofRat (g.sag n)| = size at shift
  clear each place covers inside few le table
  exact abs_le.mpr ⟨by grind, by grind⟩

end Grid
end BPVerify.Looped
