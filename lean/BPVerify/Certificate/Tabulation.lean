import BPVerify.Certificate.Checker
import BPVerify.Layer.Lemmas

/-! # The checker's tables hold the layer's scores and read slots -/

namespace BPVerify.Certificate

open Lean.Grind (Ring.intCast_add Ring.intCast_mul Ring.intCast_zero Ring.intCast_natCast)

variable {K : Type} [OrderedField K] {n d r : Nat}

theorem item_table {α : Type} [Inhabited α] {f : Nat → α} {k : Nat} (h : k < n) :
    item (table n f) k = f k := by simp [item, table, h]

/-- A list of integers as a vector. -/
def vector (l : List Int) : Vec K d := fun k => ((item l k : Int) : K)

theorem cast_dotList (a b : List Int) :
    ((dotList d a b : Int) : K) = dot (vector a) (vector (d := d) b) := by
  have empty (k : Nat) : (((item ([] : List Int) k : Int)) : K) = 0 := Ring.intCast_zero
  induction d generalizing a b with
  | zero => simp [dotList, dotLists, dot, Ring.intCast_zero]
  | succ d ih =>
    match a, b with
    | [], _ | _ :: _, [] => simp [dotList, dotLists, dot, vector, empty, Ring.intCast_zero]
    | x :: a, y :: b =>
      rw [show dotList (d + 1) (x :: a) (y :: b) = x * y + dotList d a b from rfl,
        Ring.intCast_add, Ring.intCast_mul, ih, dot, dot, sum_fin_succ]
      rfl

/-- A function of features, summed over those of token `j`. -/
def atToken (x : Input K n) (j : Fin n) (row : Nat → K) : K :=
  x.belief j * row 0 + row (1 + j) + row (1 + n + x.pointer j 0) + row (1 + 2 * n + x.pointer j 1)

variable {x : Input K n} {i j : Fin n}

theorem atToken_congr {f g : Nat → K} (h : ∀ k < 3 * n + 1, f k = g k) :
    atToken x j f = atToken x j g := by
  simp (disch := omega) only [atToken, h]

theorem atToken_mul (c : K) (f : Nat → K) : atToken x j (fun k => c * f k) = c * atToken x j f := by
  grind [atToken]

theorem dot_atToken (u : Vec K d) (F : Nat → Vec K d) :
    dot u (fun k => atToken x j fun f => F f k) = atToken x j fun f => dot u (F f) := by
  simp only [atToken, dot_add, dot_smul]

variable (W : Weights n d r)

/-- What one unit of the integer weights is worth. -/
def Weights.unit (K : Type) [OrderedField K] : K := (W.scale : K)⁻¹

theorem div_scale (z : K) : z / W.scale = W.unit K * z := by
  rw [Lean.Grind.Field.div_eq_mul_inv, mul_comm, Weights.unit]

theorem embed_eq : (W.layer K).embed x j =
    fun k => W.unit K * atToken x j fun f => vector (item W.embed f) k := by
  funext k
  simp only [Layer.embed, Weights.layer, div_scale, atToken, vector, Fin.val_zero, Fin.val_one,
    Nat.zero_add, Nat.one_mul, Nat.reduceAdd]
  grind

theorem dot_embed_eq (c : K) (l : List Int) :
    dot (fun k => c * vector l k) ((W.layer K).embed x j) =
      c * W.unit K * atToken x j fun f => ((dotList d l (item W.embed f) : Int) : K) := by
  rw [embed_eq, dot_smul, dot_comm, dot_smul, dot_comm, dot_atToken]
  simp only [cast_dotList]
  grind

theorem mulVec_embed_eq (M : List (List (List Int))) (h : Fin 2) :
    mulVec (fun (row : Fin r) k => ((item (item (item M h) row) k : Int) : K) / W.scale)
        ((W.layer K).embed x j) =
      fun row => W.unit K * W.unit K *
        atToken x j fun f => vector (item (item (W.images M) h) f) row := by
  funext row
  simp only [mulVec, div_scale]
  refine (dot_embed_eq W _ _).trans (congrArg _ (atToken_congr fun f hf => ?_))
  simp only [vector, Weights.images, item_table h.isLt, item_table hf, item_table row.isLt]

/-- The tables of these weights. -/
def Weights.tables : Tables := W.tabulate W.project

theorem score_eq (h : Fin 2) : (W.layer K).score x i h j = W.unit K ^ 4 *
    atToken x i fun f => atToken x j fun g =>
      ((item (item (item W.tables.score h) f) g : Int) : K) := by
  have query : mulVec ((W.layer K).query h) _ = _ := mulVec_embed_eq (x := x) (j := i) W W.query h
  have key : mulVec ((W.layer K).key h) _ = _ := mulVec_embed_eq (x := x) (j := j) W W.key h
  rw [Layer.score, query, key, dot_smul, dot_comm, dot_smul, dot_atToken, ← mul_assoc]
  congr 1
  · grind
  refine atToken_congr fun f hf => ?_
  rw [dot_comm, dot_atToken]
  refine atToken_congr fun g hg => ?_
  simp only [Weights.tables, Weights.tabulate, Weights.project, item_table h.isLt, item_table hf,
    item_table hg, cast_dotList]

theorem value_eq (s h : Fin 2) :
    dot (vecMul ((W.layer K).read s) ((W.layer K).value h)) ((W.layer K).embed x j) =
      W.unit K ^ 3 * atToken x j fun f => ((W.tables.through s h f : Int) : K) := by
  have through : vecMul ((W.layer K).read s) ((W.layer K).value h) =
      fun k => W.unit K * W.unit K * vector (item (item W.project.through s) h) k := by
    funext c
    simp only [vector, Weights.project, item_table s.isLt, item_table h.isLt, item_table c.isLt,
      cast_dotList, dot, vecMul, mul_sum, Weights.layer, div_scale]
    exact sum_congr fun k _ => by rw [item_table k.isLt]; grind
  rw [through, dot_embed_eq]
  congr 1
  · grind
  refine atToken_congr fun f hf => ?_
  simp only [Tables.through, Weights.tables, Weights.tabulate, item_table s.isLt,
    item_table h.isLt, item_table hf]

theorem unit_mul_scale (pos : 0 < W.scale) : W.unit K * W.scale = 1 := by
  have : (0 : K) < W.scale := natCast_pos pos
  exact Lean.Grind.Field.inv_mul_cancel (by grind)

theorem unit_pos (pos : 0 < W.scale) : 0 < W.unit K := by
  have := div_pos (a := (1 : K)) (by grind) (natCast_pos pos)
  rwa [div_scale, mul_one] at this

theorem direct_eq (pos : 0 < W.scale) (s : Fin 2) :
    dot ((W.layer K).read s) ((W.layer K).embed x j) =
      W.unit K ^ 3 * atToken x j fun f => ((item (item W.tables.direct s) f : Int) : K) := by
  have read : (W.layer K).read s = fun k => W.unit K * vector (item W.read s) k := by
    simp only [Weights.layer, div_scale, vector]
  have direct : (atToken x j fun f => ((item (item W.tables.direct s) f : Int) : K)) =
      W.scale * atToken x j fun f => ((dotList d (item W.read s) (item W.embed f) : Int) : K) := by
    rw [← atToken_mul]
    refine atToken_congr fun f hf => ?_
    simp only [Weights.tables, Weights.tabulate, item_table s.isLt, item_table hf,
      Ring.intCast_mul, Ring.intCast_natCast]
  have := unit_mul_scale (K := K) W pos
  rw [read, dot_embed_eq, direct]
  grind

end BPVerify.Certificate
