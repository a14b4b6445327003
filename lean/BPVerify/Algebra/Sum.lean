import BPVerify.Algebra.Order

/-!
# Finite sums and products

`∑ i ∈ l, f i` runs over a list, and `∑ i, f i` over all of `Fin n`; likewise `∏`.
-/

namespace BPVerify

export List (nodup_finRange)

variable {K : Type} [OrderedField K] {ι κ : Type} {l : List ι} {f g : ι → K} {n : Nat}

/-- The sum of `f` over a list. -/
def sum (l : List ι) (f : ι → K) : K := l.foldr (fun i rest => f i + rest) 0

/-- The product of `f` over a list. -/
def prod (l : List ι) (f : ι → K) : K := l.foldr (fun i rest => f i * rest) 1

@[inherit_doc sum] scoped notation "∑ " i:max " ∈ " l ", " body:67 => sum l (fun i => body)
@[inherit_doc sum] scoped notation "∑ " i:max ", " body:67 => sum (List.finRange _) (fun i => body)
@[inherit_doc prod] scoped notation "∏ " i:max " ∈ " l ", " body:67 => prod l (fun i => body)
@[inherit_doc prod]
scoped notation "∏ " i:max ", " body:67 => prod (List.finRange _) (fun i => body)

@[simp] theorem sum_nil : sum [] f = 0 := rfl

@[simp] theorem sum_cons (i : ι) : sum (i :: l) f = f i + sum l f := rfl

theorem sum_congr (h : ∀ i ∈ l, f i = g i) : sum l f = sum l g := by
  induction l <;> simp_all

theorem sum_append (l' : List ι) : sum (l ++ l') f = sum l f + sum l' f := by
  induction l <;> simp <;> grind

theorem sum_map (e : κ → ι) (l : List κ) : sum (l.map e) f = ∑ k ∈ l, f (e k) := by
  induction l <;> simp_all

theorem sum_flatMap (e : κ → List ι) (l : List κ) : sum (l.flatMap e) f = ∑ k ∈ l, sum (e k) f := by
  induction l <;> simp_all [sum_append]

theorem sum_filter (p : ι → Bool) : sum (l.filter p) f = ∑ i ∈ l, if p i then f i else 0 := by
  induction l with
  | nil => rfl
  | cons i l ih => by_cases h : p i <;> simp [h, ih]

theorem sum_const (c : K) : (∑ _ ∈ l, c) = l.length * c := by
  induction l <;> simp [natCast_succ] <;> grind

@[simp] theorem sum_zero : (∑ _ ∈ l, (0 : K)) = 0 := by simp [sum_const]

theorem sum_add : ∑ i ∈ l, (f i + g i) = sum l f + sum l g := by
  induction l <;> simp <;> grind

theorem sum_sub : ∑ i ∈ l, (f i - g i) = sum l f - sum l g := by
  induction l <;> simp <;> grind

theorem mul_sum (c : K) : c * sum l f = ∑ i ∈ l, c * f i := by
  induction l <;> simp <;> grind

theorem sum_mul (c : K) : sum l f * c = ∑ i ∈ l, f i * c := by
  induction l <;> simp <;> grind

theorem sum_div (c : K) : sum l f / c = ∑ i ∈ l, f i / c := by
  simp only [Lean.Grind.Field.div_eq_mul_inv, sum_mul]

theorem sum_comm (l' : List κ) (f : ι → κ → K) :
    (∑ i ∈ l, ∑ k ∈ l', f i k) = ∑ k ∈ l', ∑ i ∈ l, f i k := by
  induction l <;> simp_all [sum_add]

theorem sum_le_sum (h : ∀ i ∈ l, f i ≤ g i) : sum l f ≤ sum l g := by
  induction l <;> simp <;> grind

theorem sum_nonneg (h : ∀ i ∈ l, 0 ≤ f i) : 0 ≤ sum l f := by
  simpa using sum_le_sum h

theorem le_sum (h : ∀ i ∈ l, 0 ≤ f i) {i : ι} (hi : i ∈ l) : f i ≤ sum l f := by
  induction l with
  | nil => simp at hi
  | cons j l ih =>
    have := sum_nonneg (l := l) (f := f) (by grind)
    rw [sum_cons]
    grind

theorem sum_pos (h : ∀ i ∈ l, 0 ≤ f i) {i : ι} (hi : i ∈ l) (pos : 0 < f i) : 0 < sum l f := by
  have := le_sum h hi
  grind

theorem exists_pos_of_sum_pos (h : 0 < sum l f) : ∃ i ∈ l, 0 < f i := by
  induction l <;> simp only [sum_nil, sum_cons] at h <;> grind

theorem abs_sum_le : |sum l f| ≤ ∑ i ∈ l, |f i| := by
  induction l <;> simp <;> grind

theorem sum_eq_zero (h : ∀ i ∈ l, f i = 0) : sum l f = 0 := by
  rw [sum_congr h, sum_zero]

theorem sum_eq_single (distinct : l.Nodup) {i : ι} (hi : i ∈ l) (h : ∀ j ∈ l, j ≠ i → f j = 0) :
    sum l f = f i := by
  induction l with
  | nil => simp at hi
  | cons j l ih =>
    rcases List.mem_cons.mp hi with rfl | later
    · rw [sum_cons, sum_eq_zero (by grind), add_zero]
    · rw [sum_cons, h j (by simp) (by grind), zero_add, ih (by grind) later (by grind)]

@[simp] theorem sum_ite_eq (i : Fin n) (f : Fin n → K) : (∑ j, if j = i then f j else 0) = f i := by
  rw [sum_eq_single (nodup_finRange n) (List.mem_finRange i)] <;> simp +contextual

theorem sum_fin_succ (f : Fin (n + 1) → K) :
    sum (List.finRange (n + 1)) f = f 0 + sum (List.finRange n) fun i => f i.succ := by
  rw [List.finRange_succ, sum_cons, sum_map]

theorem fin_two (i : Fin 2) : i = 0 ∨ i = 1 := by omega

theorem sum_fin_two (f : Fin 2 → K) : sum (List.finRange 2) f = f 0 + f 1 := by
  simp [sum_fin_succ]

@[simp] theorem prod_nil : prod [] f = 1 := rfl

@[simp] theorem prod_cons (i : ι) : prod (i :: l) f = f i * prod l f := rfl

theorem prod_congr (h : ∀ i ∈ l, f i = g i) : prod l f = prod l g := by
  induction l <;> simp_all

theorem prod_append (l' : List ι) : prod (l ++ l') f = prod l f * prod l' f := by
  induction l <;> simp <;> grind

theorem prod_map (e : κ → ι) (l : List κ) : prod (l.map e) f = ∏ k ∈ l, f (e k) := by
  induction l <;> simp_all

theorem prod_filter (p : ι → Bool) : prod (l.filter p) f = ∏ i ∈ l, if p i then f i else 1 := by
  induction l with
  | nil => rfl
  | cons i l ih => by_cases h : p i <;> simp [h, ih]

@[simp] theorem prod_one : (∏ _ ∈ l, (1 : K)) = 1 := by
  induction l <;> simp_all

theorem prod_mul : ∏ i ∈ l, f i * g i = prod l f * prod l g := by
  induction l <;> simp <;> grind

theorem prod_comm (l' : List κ) (f : ι → κ → K) :
    (∏ i ∈ l, ∏ k ∈ l', f i k) = ∏ k ∈ l', ∏ i ∈ l, f i k := by
  induction l <;> simp_all [prod_mul]

theorem prod_nonneg (h : ∀ i ∈ l, 0 ≤ f i) : 0 ≤ prod l f := by
  induction l with
  | nil => rw [prod_nil]; grind
  | cons i l ih => exact mul_nonneg (h i (by simp)) (ih (by grind))

theorem prod_pos (h : ∀ i ∈ l, 0 < f i) : 0 < prod l f := by
  induction l with
  | nil => rw [prod_nil]; grind
  | cons i l ih => exact mul_pos (h i (by simp)) (ih (by grind))

theorem prod_eq_zero {i : ι} (hi : i ∈ l) (h : f i = 0) : prod l f = 0 := by
  induction l <;> simp only [prod_nil, prod_cons] <;> grind

theorem prod_eq_one (h : ∀ i ∈ l, f i = 1) : prod l f = 1 := by
  rw [prod_congr h, prod_one]

theorem prod_eq_single (distinct : l.Nodup) {i : ι} (hi : i ∈ l) (h : ∀ j ∈ l, j ≠ i → f j = 1) :
    prod l f = f i := by
  induction l with
  | nil => simp at hi
  | cons j l ih =>
    rcases List.mem_cons.mp hi with rfl | later
    · rw [prod_cons, prod_eq_one (by grind), mul_one]
    · rw [prod_cons, h j (by simp) (by grind), one_mul, ih (by grind) later (by grind)]

@[simp] theorem prod_ite_eq (i : Fin n) (f : Fin n → K) :
    (∏ j, if j = i then f j else 1) = f i := by
  rw [prod_eq_single (nodup_finRange n) (List.mem_finRange i)] <;> simp +contextual

theorem prod_of_nodup {l : List (Fin n)} (distinct : l.Nodup) (f : Fin n → K) :
    prod l f = ∏ i, if i ∈ l then f i else 1 := by
  induction l with
  | nil => simp
  | cons j l ih =>
    rw [prod_cons, ih (List.nodup_cons.mp distinct).2, ← prod_ite_eq j f, ← prod_mul]
    exact prod_congr fun i _ => by clear ih; grind

theorem boole_mul (p : Prop) [Decidable p] (a : K) :
    (if p then 1 else 0) * a = if p then a else 0 := by split <;> simp

end BPVerify
