import BPVerify.Derive.Fraction

/-!
# Values whose shape makes them positive

Beliefs, odds and log-odds are closed under the usual operations, so their side conditions follow
with no arithmetic, and their polynomials are multiplied out only once, at the end of a proof.
-/

namespace BPVerify.Derive

open Lean.Grind.CommRing (Expr)

variable {K : Type} [ExpField K] {us : List K} {x y : K} {p q p' q' : Expr}

/-- `x` is `p / q`, and both are positive. -/
structure Ratio (us : List K) (x : K) (p q : Expr) : Prop where
  frac : Frac us x p q
  top : Pos us p
  bottom : Pos us q

/-- `x` is a belief with odds `p / q`. -/
structure Belief (us : List K) (x : K) (p q : Expr) : Prop where
  uncertain : Uncertain x
  odds : Ratio us (odds x) p q

/-- `x` is the logarithm of `p / q`. -/
structure Logarithm (us : List K) (x : K) (p q : Expr) : Prop where
  exp : Ratio us (exp x) p q

private theorem one_pos : Pos us (num 1) := .evident us _ rfl

theorem add_neg_of (a : x < 0) (b : y < 0) : x + y < 0 := by grind

namespace Ratio

theorem of_eq (h : x = y) (a : Ratio us y p q) : Ratio us x p q := h ▸ a

theorem pos (a : Ratio us x p q) : 0 < x := a.frac.pos a.top a.bottom

theorem ne_zero (a : Ratio us x p q) : x ≠ 0 := (Std.ne_of_lt a.pos).symm

theorem mul_neg (a : Ratio us x p q) (neg : y < 0) : x * y < 0 := by
  simpa using mul_lt_mul_of_pos_left neg a.pos

theorem neg_mul (a : Ratio us x p q) (neg : y < 0) : y * x < 0 := mul_comm x y ▸ a.mul_neg neg

theorem neg_div (a : Ratio us x p q) (neg : y < 0) : y / x < 0 := by
  rwa [div_lt_iff a.pos, zero_mul]

theorem nat (us : List K) (k : Nat) : Ratio us (OfNat.ofNat (k + 1)) (num (k + 1 : Nat)) (num 1) :=
  ⟨.nat us _, .evident us _ (by simp [evident]), one_pos⟩

theorem add (a : Ratio us x p q) (b : Ratio us y p' q') :
    Ratio us (x + y) (.add (.mul p q') (.mul p' q)) (.mul q q') :=
  ⟨a.frac.add b.frac, (a.top.mul b.bottom).add (b.top.mul a.bottom), a.bottom.mul b.bottom⟩

theorem mul (a : Ratio us x p q) (b : Ratio us y p' q') : Ratio us (x * y) (.mul p p') (.mul q q') :=
  ⟨a.frac.mul b.frac, a.top.mul b.top, a.bottom.mul b.bottom⟩

theorem div (a : Ratio us x p q) (b : Ratio us y p' q') : Ratio us (x / y) (.mul p q') (.mul q p') :=
  ⟨a.frac.div b.frac b.ne_zero, a.top.mul b.bottom, a.bottom.mul b.top⟩

theorem inv (a : Ratio us x p q) : Ratio us (1 / x) q p := by
  refine ⟨⟨a.top.nonzero.1, ?_⟩, a.bottom, a.top⟩
  rw [← a.frac.eq, ← mul_assoc, div_mul_cancel 1 a.pos, one_mul]

protected theorem log (a : Ratio us x p q) : Logarithm us (log x) p q := ⟨a.of_eq (exp_log a.pos)⟩

/-- `1 / (1 + x)` is the belief with odds `1 / x`. -/
theorem against (a : Ratio us x p q) : Belief us (1 / (1 + x)) q p :=
  ⟨uncertain_div_add (by grind) a.pos, a.inv.of_eq (odds_div_add (by grind) a.pos)⟩

/-- `x / (x + y)` is the belief with odds `x / y`. -/
theorem share (a : Ratio us x p q) (b : Ratio us y p' q') :
    Belief us (x / (x + y)) (.mul p q') (.mul q p') :=
  ⟨uncertain_div_add a.pos b.pos, (a.div b).of_eq (odds_div_add a.pos b.pos)⟩

theorem below (a : Ratio us x p q) (h : x < 1) : Belief us x p (.sub q p) := by
  have inside : Uncertain x := ⟨a.pos, h⟩
  refine ⟨inside, a.frac.odds (Std.ne_of_lt inside.one_sub.1).symm, a.top, ⟨?_⟩⟩
  have := mul_pos inside.one_sub.1 a.bottom.out
  have := a.frac.eq
  rw [value_sub]
  grind

/-- A fraction whose denominator exceeds its numerator by `gap` is a belief. -/
theorem proper (a : Ratio us x p q) (gap : Expr)
    (h : (evident true gap && same gap (.sub q p)) = true) : Belief us x p (.sub q p) := by
  rw [Bool.and_eq_true] at h
  have pos := (Pos.evident us gap h.1).out
  rw [value_eq us h.2, value_sub, ← a.frac.eq] at pos
  exact a.below (lt_of_mul_lt_mul_right (by grind) a.bottom.out)

theorem unique (a : Ratio us x p q) (b : Ratio us y p' q') (h : (same p p' && same q q') = true) :
    x = y := by
  rw [Bool.and_eq_true] at h
  refine a.frac.unique ⟨a.frac.ne, ?_⟩
  rw [value_eq us h.1, value_eq us h.2, b.frac.eq]

end Ratio

namespace Belief

theorem atom (us : List K) (i : Nat) (inside : Uncertain x) (h : us[i]? = some (logit x)) :
    Belief us x (.pow (.var (2 * i)) 1) (num 1) := by
  have a := Frac.exp_atom us i _ h
  rw [exp_logit inside] at a
  exact ⟨inside, ⟨a.ne, by rw [a.eq, value_pow, Lean.Grind.Semiring.pow_one]⟩,
    .evident us _ (by simp [evident]), one_pos⟩

theorem ratio (a : Belief us x p q) : Ratio us x p (.add q p) :=
  ⟨.belief a.uncertain (a.odds.frac.of_eq (exp_logit a.uncertain)), a.odds.top,
    a.odds.bottom.add a.odds.top⟩

protected theorem logit (a : Belief us x p q) : Logarithm us (logit x) p q := a.odds.log

theorem complement (a : Belief us x p q) : Belief us (1 - x) q p :=
  ⟨a.uncertain.one_sub, a.odds.inv.of_eq (by
    rw [← exp_logit a.uncertain.one_sub, logit_one_sub a.uncertain, exp_neg, exp_logit a.uncertain])⟩

theorem poolable (a : Belief us x p q) (b : Belief us y p' q') : Poolable x y :=
  (Std.ne_of_lt (agreement_pos a.uncertain b.uncertain)).symm

theorem update (a : Belief us x p q) (b : Belief us y p' q') :
    Belief us (updateBelief x y) (.mul p p') (.mul q q') :=
  ⟨a.uncertain.updateBelief b.uncertain,
    (a.odds.mul b.odds).of_eq (odds_updateBelief a.uncertain b.uncertain)⟩

theorem mul (a : Belief us x p q) (b : Belief us y p' q') :
    Belief us (x * y) (.mul p p') (.add (.mul p q') (.mul q (.add q' p'))) := by
  have below := mul_lt_mul_of_pos_left b.uncertain.2 a.uncertain.1
  have inside : Uncertain (x * y) :=
    ⟨mul_pos a.uncertain.1 b.uncertain.1, Std.lt_trans (by rwa [mul_one] at below) a.uncertain.2⟩
  have bottom := (a.odds.top.mul b.odds.bottom).add (a.odds.bottom.mul b.ratio.bottom)
  refine ⟨inside, ⟨bottom.nonzero.1, ?_⟩, a.odds.top.mul b.odds.top, bottom⟩
  have := ((a.ratio.mul b.ratio).frac.odds (Std.ne_of_lt inside.one_sub.1).symm).eq
  simp only [value_add, value_sub, value_mul] at this ⊢
  clear below
  grobner

theorem first (a : Belief us (sigmoid (x - y)) p q) : Belief us (softmaxAt [x, y] 0) p q := by
  have := exp_pos x
  have := exp_pos y
  suffices softmaxAt [x, y] 0 = sigmoid (x - y) from this ▸ a
  rw [softmaxAt, softmaxOver, sigmoid, show -(x - y) = y - x by grind, exp_sub]
  simp only [List.getD_cons_zero, sum_cons, sum_nil]
  grind

theorem pow_one (a : Belief us x p q) : Belief us (x ^ 1) p q := by
  rwa [Lean.Grind.Semiring.pow_one]

theorem pow_succ {k : Nat} (a : Belief us (x ^ k * x) p q) : Belief us (x ^ (k + 1)) p q := by
  rwa [Lean.Grind.Semiring.pow_succ]

theorem log_neg (a : Belief us x p q) : log x < 0 := by
  rw [← log_one, log_lt_log a.uncertain.1 (by grind)]
  exact a.uncertain.2

theorem unique (a : Belief us x p q) (b : Belief us y p' q') (h : (same p p' && same q q') = true) :
    x = y := odds_injective a.uncertain b.uncertain (a.odds.unique b.odds h)

end Belief

namespace Logarithm

theorem add (a : Logarithm us x p q) (b : Logarithm us y p' q') :
    Logarithm us (x + y) (.mul p p') (.mul q q') := ⟨(a.exp.mul b.exp).of_eq (exp_add x y)⟩

theorem sub (a : Logarithm us x p q) (b : Logarithm us y p' q') :
    Logarithm us (x - y) (.mul p q') (.mul q p') := ⟨(a.exp.div b.exp).of_eq (exp_sub x y)⟩

theorem neg (a : Logarithm us x p q) : Logarithm us (-x) q p := ⟨a.exp.inv.of_eq (exp_neg x)⟩

protected theorem sigmoid (a : Logarithm us x p q) : Belief us (sigmoid x) p q :=
  ⟨sigmoid_uncertain x, a.exp.of_eq (odds_sigmoid x)⟩

/-- The exponential of a negative number is a belief. -/
theorem belief (a : Logarithm us x p q) (neg : x < 0) : Belief us (ExpField.exp x) p (.sub q p) :=
  a.exp.below (exp_zero (K := K) ▸ exp_lt_exp.mpr neg)

theorem unique (a : Logarithm us x p q) (b : Logarithm us y p' q')
    (h : (same p p' && same q q') = true) : x = y := exp_injective (a.exp.unique b.exp h)

end Logarithm

/-- A value that was found by other rules, and is evidently positive. -/
theorem Frac.ratio (a : Frac us x p q) (h : (evident true p && evident true q) = true) :
    Ratio us x p q :=
  ⟨a, .evident us p (Bool.and_eq_true _ _ ▸ h).1, .evident us q (Bool.and_eq_true _ _ ▸ h).2⟩

end BPVerify.Derive
