import BPVerify.Attention.Lemmas
import BPVerify.Stack.Weights

/-! # What one block with the proven weights does to the tokens of any program -/

namespace BPVerify

variable {K : Type} [ExpField K] {n r d : Nat}

theorem exp_softplus (x : K) : exp (softplus x) = 1 + exp x :=
  exp_log (by have := exp_pos x; grind)

theorem softplus_neg (x : K) : softplus (-x) = softplus x - x := by
  apply exp_injective
  have := exp_mul_exp_neg x
  rw [exp_sub, exp_softplus, exp_softplus, eq_comm, div_eq_iff (exp_pos x)]
  grind

/-- `log (eᵖ + e^q)`. -/
def logAdd (p q : K) : K := log (exp p + exp q)

theorem exp_logAdd (p q : K) : exp (logAdd p q) = exp p + exp q :=
  exp_log (by have := exp_pos p; have := exp_pos q; grind)

theorem logAdd_comm (p q : K) : logAdd p q = logAdd q p :=
  congrArg log (Lean.Grind.Semiring.add_comm ..)

theorem logAdd_eq (p q : K) : logAdd p q = p + softplus (q - p) := by
  apply exp_injective
  have := div_mul_cancel (exp q) (exp_pos p)
  rw [exp_logAdd, exp_add, exp_softplus, exp_sub]
  grind

theorem abs_logAdd_sub_le {p q p' q' e : K} (hp : |p - p'| ≤ e) (hq : |q - q'| ≤ e) :
    |logAdd p q - logAdd p' q'| ≤ e := by
  have shift {p q p' q' : K} (hp : p ≤ p' + e) (hq : q ≤ q' + e) :
      logAdd p q ≤ logAdd p' q' + e := by
    rw [← exp_le_exp, exp_add] at hp hq ⊢
    rw [exp_logAdd, exp_logAdd]
    grind
  have up : logAdd p q ≤ logAdd p' q' + e := shift (by clear shift; grind) (by clear shift; grind)
  have down : logAdd p' q' ≤ logAdd p q + e := shift (by clear shift; grind) (by clear shift; grind)
  clear shift hp hq
  grind

theorem one_le_square_sub {i j : Nat} (ne : i ≠ j) : (1 : K) ≤ (i - j) * (i - j) := by
  have square {x : K} (large : 1 ≤ x) : 1 ≤ x * x := by
    simpa using mul_le_mul large large (by grind) (by grind)
  rcases Nat.lt_or_gt_of_ne ne with lt | lt <;> have apart := natCast_add_one_le (K := K) lt <;>
    generalize (i : K) = x at apart <;> generalize (j : K) = y at apart
  · have := square (x := y - x) (by clear square; grind)
    clear square
    grind
  · exact square (by clear square; grind)

namespace Stack

/-- A sparse matrix times a vector, both as lists. -/
def applyRows (β : K) (rows : Rows) (xs : List K) : List K :=
  rows.map fun row => ∑ entry ∈ row, entry.2.evalAt [("beta", β)] * xs.getD entry.1 0

/-- Each row lists distinct columns, all below `d`. -/
abbrev Fits (d : Nat) (rows : Rows) : Prop :=
  ∀ row ∈ rows, (row.map (·.1)).Nodup ∧ ∀ entry ∈ row, entry.1 < d

private theorem dot_row (β : K) (xs : List K) (row : List (Nat × Term Empty))
    (distinct : (row.map (·.1)).Nodup) (inside : ∀ entry ∈ row, entry.1 < d) :
    dot (fun k : Fin d => ((row.lookup k.val).getD 0).evalAt [("beta", β)]) (vecOfList xs) =
      ∑ entry ∈ row, entry.2.evalAt [("beta", β)] * xs.getD entry.1 0 := by
  induction row with
  | nil => exact zero_dot _
  | cons entry row ih =>
    obtain ⟨column, c⟩ := entry
    obtain ⟨fresh, later⟩ := List.nodup_cons.mp distinct
    obtain ⟨lt, rest⟩ := List.forall_mem_cons.mp inside
    have absent : row.lookup column = none := List.lookup_eq_none_iff.mpr fun entry mem =>
      bne_iff_ne.mpr fun same => fresh (List.mem_map.mpr ⟨entry, mem, same.symm⟩)
    rw [sum_cons, ← ih later rest, show xs.getD column 0 = vecOfList xs ⟨column, lt⟩ from rfl,
      ← single_dot, ← add_dot]
    congr 1
    funext k
    by_cases same : k.val = column
    · simp only [List.lookup_cons, same, BEq.rfl, absent, single, Fin.ext_iff, if_true]
      exact (add_zero _).symm
    · simp [List.lookup_cons, beq_false_of_ne same, single, Fin.ext_iff, same]

theorem mulVec_sparse (β : K) {rows : Rows} (fits : Fits d rows) (xs : List K) :
    mulVec (fun i k => ((sparse rows : Matrix _ r d) i k).evalAt [("beta", β)]) (vecOfList xs) =
      vecOfList (applyRows β rows xs) := by
  funext i
  by_cases lt : i.val < rows.length
  · obtain ⟨distinct, inside⟩ := fits _ (List.getElem_mem lt)
    simpa [mulVec, sparse, vecOfList, applyRows, lt] using dot_row β xs _ distinct inside
  · simpa [mulVec, sparse, vecOfList, applyRows, lt] using dot_row (d := d) β xs [] (by simp) nofun

private theorem dense_sparse (β : K) {rows : Rows} (fits : Fits d rows) (xs : List K) :
    (Dense.map (·.evalAt [("beta", β)]) (⟨sparse rows, fun _ => 0⟩ : Dense _ r d)).apply
      (vecOfList xs) = vecOfList (applyRows β rows xs) :=
  funext fun i => (add_zero _).trans (congrFun (mulVec_sparse β fits xs) i)

private theorem map_vecOfList (f : K → K) {xs : List K} (length : xs.length = d) :
    (fun i : Fin d => f (vecOfList xs i)) = vecOfList (xs.map f) :=
  funext fun i => by simp [vecOfList, length]

/-- Adding a short list to a token changes only its first entries. -/
private theorem add_vecOfList (a b c e a' b' c' e' : K) (rest : List K) :
    (fun k : Fin d => vecOfList (a :: b :: c :: e :: rest) k + vecOfList [a', b', c', e'] k) =
      vecOfList ((a + a') :: (b + b') :: (c + c') :: (e + e') :: rest) := by
  funext ⟨k, _⟩
  match k with
  | 0 | 1 | 2 | 3 => rfl
  | _ + 4 => exact add_zero _

/-- The log of the total weight that a pairwise table gives to state `o`. -/
def pairTotal (g : Nat → Nat → K) (u : K) (o : Nat) : K := logAdd (g 0 o) (g 1 o + u)

/-- The log of the total weight that a three-way table gives to state `o`. -/
def tripleTotal (h : Nat → Nat → Nat → K) (x y : K) (o : Nat) : K :=
  logAdd (logAdd (h 0 0 o) (h 0 1 o + y)) (logAdd (h 1 0 o) (h 1 1 o + y) + x)

/-- The message that the MLP writes, after fetching `x` and `y`. -/
def step (g : Nat → Nat → K) (h : Nat → Nat → Nat → K) (x y : K) : K :=
  (pairTotal g (x + y) 1 - pairTotal g (x + y) 0) + (tripleTotal h x y 1 - tripleTotal h x y 0)

private theorem evalAt_one (β : K) : (1 : Term Empty).evalAt [("beta", β)] = 1 := rfl

private theorem evalAt_neg (β : K) (t : Term Empty) :
    (-t).evalAt [("beta", β)] = -t.evalAt [("beta", β)] := rfl

private theorem evalAt_beta (β : K) : beta.evalAt [("beta", β)] = β := rfl

private theorem evalAt_two_beta (β : K) : (2 * beta).evalAt [("beta", β)] = 2 * β := rfl

/-- The first hidden layer. -/
private def hidden₁ (t : Fields K) (m p x y : K) : List K :=
  let g := t.pair
  let h := t.triple
  let change := x + y + (g 1 1 - g 0 0 + (h 0 0 1 - h 0 0 0)) - m
  [g 0 1 - (g 1 1 + (x + y)), g 1 0 + (x + y) - g 0 0, h 0 1 0 + y - h 0 0 0, h 1 1 0 + y - h 1 0 0,
    h 0 1 1 + y - h 0 0 1, h 1 1 1 + y - h 1 0 1,
    x + (h 1 0 0 - h 0 0 0), -(x + (h 1 0 0 - h 0 0 0)),
    x + (h 1 0 1 - h 0 0 1), -(x + (h 1 0 1 - h 0 0 1)), change, -change, x + y - p, -(x + y - p),
    x, -x, y, -y]

private theorem first_eq (β : K) (t : Fields K) (m p x y : K) :
    applyRows β firstRows (layout t m p x y) = hidden₁ t m p x y := by
  simp [applyRows, firstRows, carry, layout, hidden₁, evalAt_one, evalAt_neg]
  and_intros <;> grind

/-- The second hidden layer. -/
private def hidden₂ (t : Fields K) (m p x y : K) : List K :=
  let h := t.triple
  let inner (r o : Nat) := logAdd (h r 0 o) (h r 1 o + y)
  let change := pairTotal t.pair (x + y) 1 - pairTotal t.pair (x + y) 0 +
    (inner 0 1 - inner 0 0) - m
  [inner 1 0 + x - inner 0 0, inner 1 1 + x - inner 0 1, change, -change, x + y - p, -(x + y - p),
    x, -x, y, -y]

private theorem second_eq (β : K) (t : Fields K) (m p x y : K) :
    applyRows β secondRows ((hidden₁ t m p x y).map softplus) = hidden₂ t m p x y := by
  simp only [hidden₂, pairTotal, logAdd_comm (t.pair 0 1)]
  simp [applyRows, secondRows, carry, hidden₁, evalAt_one, evalAt_neg, softplus_neg, logAdd_eq]
  and_intros <;> grind

private theorem third_eq (β : K) (t : Fields K) (m p x y : K) :
    applyRows β thirdRows ((hidden₂ t m p x y).map softplus) =
      [step t.pair t.triple x y - m, x + y - p, -x, -y] := by
  simp only [step, tripleTotal, logAdd_eq (logAdd _ _)]
  simp [applyRows, thirdRows, hidden₂, evalAt_one, evalAt_neg, softplus_neg]
  and_intros <;> grind

/-- The MLP writes the new message and the pooled sum, clears the slots, and leaves the rest. -/
theorem feedForward_layout (β : K) (t : Fields K) (m p x y : K) :
    (weights β).feedForward (vecOfList (layout t m p x y)) =
      vecOfList (layout t (step t.pair t.triple x y) (x + y) 0 0) := by
  have mlp : (weights β).mlp (vecOfList (layout t m p x y)) =
      vecOfList [step t.pair t.triple x y - m, x + y - p, -x, -y] := by
    simp only [Block.mlp, weights, Block.map, terms]
    rw [dense_sparse β (by decide), first_eq, map_vecOfList softplus (by rfl),
      dense_sparse β (by decide), second_eq, map_vecOfList softplus (by rfl),
      dense_sparse β (by decide), third_eq]
  unfold Block.feedForward
  rw [mlp]
  refine (add_vecOfList ..).trans (congrArg vecOfList ?_)
  simp only [layout, List.cons.injEq, and_true]
  clear mlp
  and_intros <;> grind

/-- The scores of a head that wants token `p`. -/
def scores (β : K) (p : Fin n) : Vec K n := fun j =>
  ∑ c, β * (2 * (digit p c : Nat) * (digit j c : Nat) - (digit j c : Nat) * (digit j c : Nat))

theorem scores_peak {β : K} (nonneg : 0 ≤ β) (p : Fin n) : Peaks (scores β p) p β := fun j ne => by
  obtain ⟨c, differs⟩ : ∃ c, digit p c ≠ digit j c := by
    have := Fin.val_ne_of_ne ne
    simp [Fin.exists_fin_succ, digit, base]
    omega
  let gap (c : Fin 3) : K :=
    β * (((digit p c : Nat) - (digit j c : Nat)) * ((digit p c : Nat) - (digit j c : Nat)))
  have total : scores β p j + sum (List.finRange 3) gap = scores β p p := by
    rw [scores, scores, ← sum_add]
    refine sum_congr fun c _ => ?_
    simp only [gap]
    generalize (digit p c : K) = x, (digit j c : K) = y
    grind
  have large : β ≤ sum (List.finRange 3) gap :=
    calc β = β * 1 := (mul_one β).symm
      _ ≤ gap c := mul_le_mul_of_nonneg_left (one_le_square_sub differs) nonneg
      _ ≤ _ := le_sum (f := gap) (fun _ _ => mul_nonneg nonneg (mul_self_nonneg _))
        (List.mem_finRange c)
  grind

variable (β : K) (N : Normaliser K n) (program : Fin n → Instruction K n) (m p : Vec K n)

theorem score_embed (h : Fin 2) (i : Fin n) :
    (weights β).score (embed program m p) h i = scores β ((program i).source h) := by
  funext j
  simp only [Block.score, weights, Block.map, terms, embed]
  rw [mulVec_sparse β (by revert h; decide), mulVec_sparse β (by decide)]
  rcases fin_two h with rfl | rfl <;>
    simp [dot, scores, sum_fin_succ, vecOfList, applyRows, queryRows, keyRows, layout, evalAt_one,
      evalAt_neg, evalAt_beta, evalAt_two_beta, Instruction.fields] <;> grind

/-- What head `h` of token `i` fetches: an average of the messages `m`. -/
def fetch (h : Fin 2) (i : Fin n) : K := dot (N (scores β ((program i).source h))) m

theorem head_embed (h : Fin 2) (i : Fin n) :
    (weights β).head N (embed program m p) h i = vecOfList [fetch β N program m h i] := by
  have value (j : Fin n) : mulVec ((weights β).value h) (embed program m p j) = vecOfList [m j] :=
    (mulVec_sparse β (by decide) _).trans (by simp [applyRows, valueRows, layout, evalAt_one])
  funext ⟨c, _⟩
  simp only [Block.head, score_embed, value]
  match c with
  | 0 => rfl
  | _ + 1 => exact (dot_comm ..).trans (zero_dot _)

/-- Attention writes what the heads fetch into the two slots. -/
theorem attend_embed (i : Fin n) : (weights β).attend N (embed program m p) i = vecOfList
    (layout ((program i).fields i) (m i) (p i) (fetch β N program m 0 i)
    (fetch β N program m 1 i)) := by
  have writes (x y : K) (k : Fin 24) : mulVec ((weights β).output 0) (vecOfList [x]) k +
      mulVec ((weights β).output 1) (vecOfList [y]) k = vecOfList [0, 0, x, y] k := by
    simp only [weights, Block.map, terms]
    rw [mulVec_sparse β (by decide), mulVec_sparse β (by decide)]
    match k with
    | ⟨0, _⟩ | ⟨1, _⟩ | ⟨2, _⟩ | ⟨3, _⟩ | ⟨_ + 4, _⟩ =>
      simp [vecOfList, applyRows, outputRows, evalAt_one]
  unfold Block.attend
  simp only [sum_fin_two, head_embed, writes]
  exact (add_vecOfList ..).trans (by simp [layout])

/-- The messages after one block. -/
def next : Vec K n := fun i =>
  step (program i).pair (program i).triple (fetch β N program m 0 i) (fetch β N program m 1 i)

theorem apply_embed : (weights β).apply N (embed program m p) = embed program (next β N program m)
    fun i => fetch β N program m 0 i + fetch β N program m 1 i := by
  funext i
  rw [Block.apply, attend_embed, feedForward_layout]
  rfl

/-- The messages after `L` blocks, from zero. -/
def run : Nat → Vec K n
  | 0 => fun _ => 0
  | L + 1 => next β N program (run L)

theorem stack_embed (L : Nat) : ∃ pooled,
    Block.stack N (List.replicate L (weights β)) (embed program (fun _ => 0) fun _ => 0) =
      embed program (run β N program L) pooled := by
  induction L with
  | zero => exact ⟨_, rfl⟩
  | succ L ih =>
    obtain ⟨pooled, before⟩ := ih
    rw [Block.stack] at before
    rw [Block.stack, List.replicate_succ', List.foldl_append, before]
    exact ⟨_, apply_embed ..⟩

end Stack
end BPVerify
