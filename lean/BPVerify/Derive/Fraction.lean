import BPVerify.Belief.Sigmoid
import BPVerify.Derive.Defs

/-!
# Values as quotients of polynomials

A proof by `bpverify derive` picks a list of atoms. In a polynomial, variable `2 i` stands for
`exp` of atom `i`, and variable `2 i + 1` for the atom. There is one rule for each operation, and
the kernel checks each claim about polynomials by multiplying them out.
-/

namespace BPVerify.Derive

open Lean.Grind.CommRing (Expr Poly Mon Var)
export Lean.Grind.CommRing.Expr (num)

variable {K : Type} [ExpField K] {us : List K} {x y z : K} {n d n' d' e f g : Expr} {i : Nat}

/-- Has the kernel evaluate a claim about polynomials. -/
scoped macro "checked" : term => `(by decide +kernel)

/-- The values of the variables from `2 k` on. -/
def context : List K → Nat → Lean.RArray K
  | [], _ => .leaf 1
  | u :: us, k =>
    .branch (2 * k + 1) (.leaf (exp u)) (.branch (2 * k + 2) (.leaf u) (context us (k + 1)))

/-- The value of a polynomial at the atoms `us`. -/
noncomputable def value (us : List K) (e : Expr) : K := e.denote (context us 0)

/-- One step of Horner's scheme: `high` times variable `i` to the power `k`, plus `low`. -/
def horner (i k : Nat) (high low : Expr) : Expr := .add (.mul (.pow (.var i) k) high) low

/-- The two expressions multiply out to the same polynomial. -/
noncomputable def same (e f : Expr) : Bool := e.toPoly_k.beq' f.toPoly_k

/-- Evidently positive: built from exponentials and positive numbers, and added squares. -/
def evident (strict : Bool) : Expr → Bool
  | .num k => if strict then 0 < k else 0 ≤ k
  | .pow (.var i) k => i % 2 == 0 || !strict && k % 2 == 0
  | .add a b => evident strict a && evident false b || evident false a && evident strict b
  | .mul a b => evident strict a && evident strict b
  | _ => false

private theorem get_cons (k v : Nat) : (context (x :: us) k).get v =
    if v < 2 * k + 1 then exp x else if v < 2 * k + 2 then x else (context us (k + 1)).get v := by
  rw [Lean.RArray.get_eq_getImpl]
  rfl

private theorem context_pos (even : i % 2 = 0) (k : Nat) : 0 < (context us k).get i := by
  induction us generalizing k with
  | nil => show (0 : K) < 1; grind
  | cons u us ih =>
    rw [get_cons]
    split
    · exact exp_pos u
    · rw [if_neg (by omega)]; exact ih _

private theorem context_get (h : us[i]? = some x) (k : Nat) :
    (context us k).get (2 * (i + k)) = exp x ∧ (context us k).get (2 * (i + k) + 1) = x := by
  induction us generalizing i k with
  | nil => simp at h
  | cons u us ih =>
    rw [get_cons, get_cons]
    cases i with
    | zero => simp_all
    | succ i =>
      rw [if_neg (by omega), if_neg (by omega), if_neg (by omega), if_neg (by omega),
        show i + 1 + k = i + (k + 1) by omega]
      exact ih h _

@[simp] theorem value_add : value us (.add e f) = value us e + value us f := rfl
@[simp] theorem value_sub : value us (.sub e f) = value us e - value us f := rfl
@[simp] theorem value_mul : value us (.mul e f) = value us e * value us f := rfl
@[simp] theorem value_neg : value us (.neg e) = -value us e := rfl
@[simp] theorem value_pow : value us (.pow e i) = value us e ^ i := rfl
@[simp] theorem value_zero : value us (num 0) = 0 := rfl
@[simp] theorem value_one : value us (num 1) = 1 := rfl

theorem value_nat (k : Nat) : value us (num k) = OfNat.ofNat k := rfl

theorem value_eq (us : List K) (h : same e f = true) : value us e = value us f := by
  simp only [same, Poly.beq'_eq, Expr.toPoly_k_eq_toPoly] at h
  rw [value, value, ← Expr.denote_toPoly, h, Expr.denote_toPoly]

theorem evident_sound (us : List K) (strict : Bool) (h : evident strict e = true) :
    0 ≤ value us e ∧ (strict = true → 0 < value us e) := by
  induction e generalizing strict with
  | num k =>
    obtain ⟨k, rfl⟩ := Int.eq_ofNat_of_zero_le (a := k) (by grind [evident])
    rw [value_nat, Lean.Grind.Semiring.ofNat_eq_natCast k]
    exact ⟨natCast_nonneg k, fun _ => natCast_pos (by grind [evident])⟩
  | add a b iha ihb =>
    simp only [evident, Bool.or_eq_true, Bool.and_eq_true] at h
    rw [value_add]
    rcases h with ⟨p, q⟩ | ⟨p, q⟩ <;> have := iha _ p <;> have := ihb _ q <;> clear iha ihb <;> grind
  | mul a b iha ihb =>
    simp only [evident, Bool.and_eq_true] at h
    have p := iha _ h.1
    have q := ihb _ h.2
    exact ⟨mul_nonneg p.1 q.1, fun s => mul_pos (p.2 s) (q.2 s)⟩
  | pow a k _ =>
    cases a <;> simp [evident] at h
    rcases h with even | ⟨rfl, even⟩
    · have := pow_pos (context_pos (us := us) even 0) k
      exact ⟨Std.le_of_lt this, fun _ => this⟩
    · rw [value_pow, show k = k / 2 + k / 2 by omega, Lean.Grind.Semiring.pow_add]
      exact ⟨mul_self_nonneg _, nofun⟩
  | _ => simp [evident] at h

/-- The polynomial is positive at the atoms. -/
structure Pos (us : List K) (e : Expr) : Prop where out : 0 < value us e

/-- The polynomial is not zero at the atoms. -/
structure Nonzero (us : List K) (e : Expr) : Prop where out : value us e ≠ 0

/-- The polynomial is zero at the atoms. -/
structure Null (us : List K) (e : Expr) : Prop where out : value us e = 0

/-- `x` is `n / d`, and `d` is not zero. -/
structure Frac (us : List K) (x : K) (n d : Expr) : Prop where
  ne : value us d ≠ 0
  eq : x * value us d = value us n

private theorem mul_ne_zero (p : x ≠ 0) (q : y ≠ 0) : x * y ≠ 0 := fun h =>
  (Lean.Grind.Field.of_mul_eq_zero h).elim p q

private theorem eq_of_mul (ne : z ≠ 0) (h : x * z = y * z) : x = y := by grind

private theorem pos_of_mul (pos : 0 < y) (h : 0 < x * y) : 0 < x :=
  lt_of_mul_lt_mul_right (by rwa [zero_mul]) pos

theorem Pos.evident (us : List K) (e : Expr) (h : evident true e = true) : Pos us e :=
  ⟨(evident_sound us true h).2 rfl⟩

theorem Pos.mul (p : Pos us e) (q : Pos us f) : Pos us (.mul e f) := ⟨mul_pos p.1 q.1⟩

theorem Pos.add (p : Pos us e) (q : Pos us f) : Pos us (.add e f) :=
  ⟨by have := p.1; have := q.1; rw [value_add]; grind⟩

theorem Pos.pow (p : Pos us e) (k : Nat) : Pos us (.pow e k) := ⟨pow_pos p.1 k⟩

theorem Pos.nonzero (p : Pos us e) : Nonzero us e := ⟨by have := p.1; grind⟩

theorem Pos.congr (p : Pos us e) (f : Expr) (h : same e f = true) : Pos us f :=
  ⟨value_eq us h ▸ p.1⟩

theorem Pos.cancel (p : Pos us e) (q : Pos us g) (f : Expr) (h : same e (.mul f g) = true) :
    Pos us f := ⟨pos_of_mul q.1 (p.congr _ h).1⟩

theorem Nonzero.mul (p : Nonzero us e) (q : Nonzero us f) : Nonzero us (.mul e f) :=
  ⟨mul_ne_zero p.1 q.1⟩

theorem Nonzero.square (p : Nonzero us e) : Pos us (.mul e e) :=
  ⟨Std.lt_of_le_of_ne (mul_self_nonneg _) (p.mul p).1.symm⟩

theorem Nonzero.factor (p : Nonzero us e) (f g : Expr) (h : same e (.mul f g) = true) :
    Nonzero us f := ⟨fun zero => p.1 (by rw [value_eq us h, value_mul, zero, zero_mul])⟩

theorem Null.zero (us : List K) : Null us (num 0) := ⟨rfl⟩

theorem Null.add_mul (p : Null us e) (q : Null us f) (g : Expr) : Null us (.add e (.mul f g)) :=
  ⟨by simp [p.1, q.1]⟩

theorem Null.cancel (p : Null us e) (q : Nonzero us g) (f : Expr)
    (h : same e (.mul f g) = true) : Null us f :=
  ⟨eq_of_mul q.1 (by rw [← value_mul, ← value_eq us h, p.1, zero_mul])⟩

namespace Frac

theorem of_value (us : List K) (e : Expr) : Frac us (value us e) e (num 1) :=
  ⟨by rw [value_one]; grind, mul_one _⟩

theorem nat (us : List K) (k : Nat) : Frac us (OfNat.ofNat k) (num k) (num 1) := of_value us (num k)

theorem of_eq (h : x = y) (p : Frac us y n d) : Frac us x n d := h ▸ p

theorem atom (us : List K) (i : Nat) (x : K) (h : us[i]? = some x) :
    Frac us x (.var (2 * i + 1)) (num 1) :=
  (of_value us (.var (2 * i + 1))).of_eq (context_get h 0).2.symm

theorem exp_atom (us : List K) (i : Nat) (x : K) (h : us[i]? = some x) :
    Frac us (exp x) (.var (2 * i)) (num 1) :=
  (of_value us (.var (2 * i))).of_eq (context_get h 0).1.symm

/-- Cancel the common factor `g`. -/
theorem reduce (p : Frac us x n d) (n' d' g : Expr)
    (h : (same n (.mul g n') && same d (.mul g d')) = true) : Frac us x n' d' := by
  rw [Bool.and_eq_true] at h
  obtain ⟨ne, eq⟩ := p
  rw [value_eq us h.2, value_mul] at ne eq
  rw [value_eq us h.1, value_mul] at eq
  exact ⟨fun zero => ne (by simp [zero]),
    eq_of_mul (z := value us g) (fun zero => ne (by simp [zero])) (by clear ne; grobner)⟩

theorem add (p : Frac us x n d) (q : Frac us y n' d') :
    Frac us (x + y) (.add (.mul n d') (.mul n' d)) (.mul d d') :=
  ⟨mul_ne_zero p.ne q.ne, by simp [← p.eq, ← q.eq]; grobner⟩

theorem sub (p : Frac us x n d) (q : Frac us y n' d') :
    Frac us (x - y) (.sub (.mul n d') (.mul n' d)) (.mul d d') :=
  ⟨mul_ne_zero p.ne q.ne, by simp [← p.eq, ← q.eq]; grobner⟩

theorem neg (p : Frac us x n d) : Frac us (-x) (.neg n) d := ⟨p.ne, by simp [← p.eq]; grobner⟩

theorem mul (p : Frac us x n d) (q : Frac us y n' d') : Frac us (x * y) (.mul n n') (.mul d d') :=
  ⟨mul_ne_zero p.ne q.ne, by simp [← p.eq, ← q.eq]; grobner⟩

theorem div (p : Frac us x n d) (q : Frac us y n' d') (ne : y ≠ 0) :
    Frac us (x / y) (.mul n d') (.mul d n') := by
  refine ⟨by simpa only [value_mul, ← q.eq] using mul_ne_zero p.ne (mul_ne_zero ne q.ne), ?_⟩
  have : x / y * y = x := Lean.Grind.Field.div_mul_cancel ne
  simp only [value_mul, ← p.eq, ← q.eq]
  generalize x / y = r at this
  grobner

theorem pow (p : Frac us x n d) (k : Nat) : Frac us (x ^ k) (.pow n k) (.pow d k) :=
  ⟨fun zero => p.ne (Lean.Grind.Field.of_pow_eq_zero _ _ zero),
    by simp [← p.eq, Lean.Grind.CommSemiring.mul_pow]⟩

theorem ne_zero (p : Frac us x n d) (q : Nonzero us n) : x ≠ 0 :=
  fun zero => q.1 (by rw [← p.eq, zero, zero_mul])

theorem nonzero (p : Frac us x n d) (ne : x ≠ 0) : Nonzero us n := ⟨p.eq ▸ mul_ne_zero ne p.ne⟩

theorem pos (p : Frac us x n d) (top : Pos us n) (bottom : Pos us d) : 0 < x :=
  pos_of_mul bottom.1 (p.eq ▸ top.1)

theorem numerator_pos (p : Frac us x n d) (pos : 0 < x) (bottom : Pos us d) : Pos us n :=
  ⟨p.eq ▸ mul_pos pos bottom.1⟩

theorem null (p : Frac us (x - y) n d) (h : x = y) : Null us n :=
  ⟨by rw [← p.eq, h]; grobner⟩

theorem eq_of_null (p : Frac us (x - y) n d) (q : Null us n) : x = y :=
  eq_of_mul p.ne (by have := p.eq; have := q.1; grobner)

theorem unique (p : Frac us x n d) (q : Frac us y n d) : x = y :=
  eq_of_mul p.ne (p.eq.trans q.eq.symm)

theorem poolable (p : Frac us x n d) (q : Frac us y n' d') (r : Nonzero us e)
    (h : same e (.add (.mul n n') (.mul (.sub d n) (.sub d' n'))) = true) : Poolable x y :=
  fun zero => r.1 (by simp [value_eq us h, ← p.eq, ← q.eq]; grobner)

protected theorem updateBelief (p : Frac us x n d) (q : Frac us y n' d') (ne : Poolable x y) :
    Frac us (updateBelief x y) (.mul n n') (.add (.mul n n') (.mul (.sub d n) (.sub d' n'))) := by
  have bottom : value us (.add (.mul n n') (.mul (.sub d n) (.sub d' n'))) =
      (x * y + (1 - x) * (1 - y)) * (value us d * value us d') := by
    simp [← p.eq, ← q.eq]; grobner
  refine ⟨bottom ▸ mul_ne_zero ne (mul_ne_zero p.ne q.ne), ?_⟩
  rw [bottom, ← mul_assoc, updateBelief, Lean.Grind.Field.div_mul_cancel ne]
  exact (p.mul q).eq

protected theorem odds (p : Frac us x n d) (ne : 1 - x ≠ 0) : Frac us (odds x) n (.sub d n) := by
  have bottom : value us (.sub d n) = (1 - x) * value us d := by simp [← p.eq]; grobner
  exact ⟨bottom ▸ mul_ne_zero ne p.ne,
    by rw [bottom, ← mul_assoc, odds, Lean.Grind.Field.div_mul_cancel ne, p.eq]⟩

/-- A belief, from the exponential of its log-odds. -/
theorem belief (h : Uncertain x) (p : Frac us (exp (logit x)) n d) : Frac us x n (.add d n) := by
  have eq := p.eq
  have ne := Std.ne_of_lt h.one_sub.1
  have := div_mul_cancel x h.one_sub.1
  rw [exp_logit h, odds] at eq
  generalize x / (1 - x) = r at eq this
  have bottom : value us (.add d n) * (1 - x) = value us d := by rw [value_add]; grobner
  exact ⟨fun zero => p.ne (by rw [← bottom, zero, zero_mul]), by rw [value_add]; grobner⟩

end Frac

/-! ## The steps through `exp`, `log` and the assumptions -/

theorem exp_add_of {a b : K} (p : exp x = a) (q : exp y = b) : exp (x + y) = a * b := by
  rw [exp_add, p, q]

theorem exp_sub_of {a b : K} (p : exp x = a) (q : exp y = b) : exp (x - y) = a / b := by
  rw [exp_sub, p, q]

theorem exp_nat_mul (k : Nat) (x : K) : exp (OfNat.ofNat k * x) = exp x ^ k := by
  rw [Lean.Grind.Semiring.ofNat_eq_natCast, exp_natCast_mul]

theorem log_eq_of (h : x = exp y) : log x = y := by rw [h, log_exp]

theorem log_pos_of (h : 0 < x - 1) : 0 < log x := by
  rw [← log_one, log_lt_log] <;> grind

theorem neg_log_pos_of (pos : 0 < x) (h : 0 < 1 - x) : 0 < -log x := by
  have := log_le_sub_one pos
  grind

theorem uncertain_of (h : 0 < odds x) : Uncertain x := by
  have ne : 1 - x ≠ 0 := fun zero => by rw [odds, zero, Lean.Grind.Field.div_zero] at h; grind
  have eq : odds x * (1 - x) = x := Lean.Grind.Field.div_mul_cancel ne
  generalize odds x = r at h eq
  have rest : 0 < 1 - x := pos_of_mul (y := 1 + r) (by grind) (by grind)
  exact ⟨eq ▸ mul_pos h rest, by clear eq; grind⟩

theorem sub_pos_of (h : x < y) : 0 < y - x := by grind

theorem sub_ne_zero_of (h : x ≠ y) : x - y ≠ 0 := by grind

theorem eq_sigmoid_of (h : Uncertain x) (eq : logit x = y) : x = sigmoid y := by
  rw [← eq, sigmoid_logit h]

theorem eq_log_of (h : exp x = y) : x = log y := by rw [← h, log_exp]

end BPVerify.Derive
