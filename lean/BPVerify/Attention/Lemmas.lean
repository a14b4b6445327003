import BPVerify.Algebra.ExpLog
import BPVerify.Attention.Defs

/-! # Lemmas on `softmax`, `hardmax` and weighted averages -/

namespace BPVerify

variable {K : Type} {n : Nat}

section
variable [OrderedField K] {score weight value : Vec K n} {target : Fin n} {gap low high : K}

theorem hardmax_of_peaks (h : Peaks score target gap) (pos : 0 < gap) :
    hardmax score = single target 1 := by
  funext j
  simp only [hardmax, single]
  by_cases same : j = target
  · subst same
    rw [if_pos rfl, if_pos]
    constructor <;> intro k <;> have := h k <;> grind
  · rw [if_neg same, if_neg]
    intro top
    have := top.1 target
    have := h j same
    grind

theorem isDistribution_single (target : Fin n) : IsDistribution (single target (1 : K)) :=
  ⟨by grind [single], sum_ite_eq target fun _ => 1⟩

theorem IsDistribution.le_one (h : IsDistribution weight) (j : Fin n) : weight j ≤ 1 :=
  h.total ▸ le_sum (fun j _ => h.nonneg j) (List.mem_finRange j)

theorem IsDistribution.dot_const (h : IsDistribution weight) (c : K) :
    dot weight (fun _ => c) = c := by
  rw [dot, ← sum_mul, h.total, one_mul]

theorem IsDistribution.dot_le_dot (h : IsDistribution weight) {other : Vec K n}
    (le : ∀ j, value j ≤ other j) : dot weight value ≤ dot weight other :=
  sum_le_sum fun j _ => mul_le_mul_of_nonneg_left (le j) (h.nonneg j)

theorem IsDistribution.dot_ite (h : IsDistribution weight) (target : Fin n) (on off : K) :
    dot weight (fun j => if j = target then on else off) =
      on + (1 - weight target) * (off - on) := by
  rw [show (fun j => if j = target then on else off) = fun j => off + single target (on - off) j by
    funext j; grind [single], dot_add, h.dot_const, dot_comm, single_dot]
  grind

/-- An average lies between the least and the greatest value. -/
theorem IsDistribution.dot_mem (h : IsDistribution weight)
    (range : ∀ j, low ≤ value j ∧ value j ≤ high) :
    low ≤ dot weight value ∧ dot weight value ≤ high :=
  ⟨h.dot_const low ▸ h.dot_le_dot fun j => (range j).1,
    h.dot_const high ▸ h.dot_le_dot fun j => (range j).2⟩

/-- An average is off one of its values by at most the other weights times the spread. -/
theorem IsDistribution.abs_dot_sub_le (h : IsDistribution weight) (target : Fin n)
    (range : ∀ j, low ≤ value j ∧ value j ≤ high) :
    |dot weight value - value target| ≤ (1 - weight target) * (high - low) := by
  have above := h.dot_le_dot (value := value)
    (other := fun j => if j = target then value target else value target + (high - low)) (by grind)
  have below := h.dot_le_dot (other := value)
    (value := fun j => if j = target then value target else value target - (high - low)) (by grind)
  rw [h.dot_ite] at above below
  grind

end

variable [ExpField K] {score : Vec K n} {target : Fin n} {gap : K}

theorem softmax_eq (score : Vec K n) (j : Fin n) :
    softmax score j = exp (score j) / ∑ k, exp (score k) := rfl

theorem maskedSoftmax_eq {ι : Type} (items : List ι) (live : ι → Prop) [DecidablePred live]
    (score : ι → K) (i : ι) : maskedSoftmax items live score i =
      (if live i then exp (score i) else 0) / ∑ k ∈ items, if live k then exp (score k) else 0 := by
  rw [maskedSoftmax, softmaxOver, sum_filter]
  split <;> simp

theorem sum_exp_pos (score : Vec K n) (j : Fin n) : 0 < ∑ k, exp (score k) :=
  sum_pos (fun _ _ => exp_nonneg _) (List.mem_finRange j) (exp_pos _)

/-- Softmax gives every token a positive weight. -/
theorem softmax_pos (score : Vec K n) (j : Fin n) : 0 < softmax score j :=
  div_pos (exp_pos _) (sum_exp_pos score j)

/-- The softmax of one or more scores is non-negative and sums to one. -/
theorem isDistribution_softmax (score : Vec K n) (j : Fin n) : IsDistribution (softmax score) where
  nonneg k := Std.le_of_lt (softmax_pos score k)
  total := by
    simp only [softmax_eq]
    rw [← sum_div, div_eq_iff (sum_exp_pos score j), one_mul]

theorem softmax_dot_sub (score value : Vec K 2) :
    dot (softmax score) value - value 0 = softmax score 1 * (value 1 - value 0) := by
  have total := (isDistribution_softmax score 0).total
  rw [sum_fin_two] at total
  rw [dot, sum_fin_two]
  grind

/-- softmax(z + c) = softmax(z). -/
theorem softmax_add_const (score : Vec K n) (c : K) :
    softmax (fun j => score j + c) = softmax score := by
  funext j
  rw [softmax_eq, softmax_eq, div_eq_div_iff (sum_exp_pos _ j) (sum_exp_pos _ j)]
  simp only [exp_add, ← sum_mul]
  grind

theorem softmax_le_exp_sub (score : Vec K n) (j k : Fin n) :
    softmax score j ≤ exp (score j - score k) := by
  rw [softmax_eq, exp_sub, div_le_div_iff (sum_exp_pos score j) (exp_pos _)]
  exact mul_le_mul_of_nonneg_left
    (le_sum (f := fun k => exp (score k)) (fun _ _ => exp_nonneg _) (List.mem_finRange k))
    (exp_nonneg _)

/-- If one of n scores leads all others by Δ, softmax puts at most (n − 1)·exp(−Δ) of its weight
off that token. -/
theorem one_sub_softmax_le (h : Peaks score target gap) :
    1 - softmax score target ≤ (n - 1) * exp (-gap) := by
  have bound : ∑ j, softmax score j ≤
      ∑ j, (exp (-gap) + if j = target then softmax score target - exp (-gap) else 0) := by
    refine sum_le_sum fun j _ => ?_
    split
    · grind
    · have := softmax_le_exp_sub score j target
      have := (exp_le_exp (x := score j - score target) (y := -gap)).mpr (by have := h j; grind)
      grind
  rw [(isDistribution_softmax score target).total, sum_add, sum_const, sum_ite_eq,
    List.length_finRange] at bound
  grind

end BPVerify
