import BPVerify.Export.Tag
import BPVerify.Layer.Rigidity
import BPVerify.Layer.Symmetry
import BPVerify.Layer.WitnessLemmas

/-! # What exactness forces, and what it does not -/

namespace BPVerify

variable {K : Type} {n d r : Nat}

/-- With three or more tokens, no head of rank 1 has its score peak strictly at the token pointed
to on every input, whatever the embeddings. -/
theorem not_rank_one_routes [OrderedField K] (L : Layer K n d 1) (three : 3 ≤ n) (h : Fin 2) :
    ¬ L.Routes h := by
  intro routes
  let x : Input K n := ⟨fun _ => 1 / 2, fun i _ => i⟩
  refine not_three_peaks three (fun i => mulVec (L.query h) (L.embed x i) 0)
    (fun j => mulVec (L.key h) (L.embed x j) 0) fun i j ne => ?_
  have := routes x i j (fun _ => inRange_half) ne
  rwa [Layer.score, Layer.score, dot, dot, sum_fin_succ, sum_fin_succ, List.finRange_zero, sum_nil,
    sum_nil, add_zero, add_zero] at this

/-- Exact routing does not force rank 1; it rules it out. With three or more tokens, the rank-2
construction peaks strictly at the token pointed to on every input, and no head of rank 1 does. -/
@[refutes "bp.uniqueness_routing"]
theorem not_routing_forces_rank_one [OrderedField K] (three : 3 ≤ n) (h : Fin 2) :
    (construction n (1 : K)).Routes h ∧ ∀ L : Layer K n d 1, ¬ L.Routes h := by
  refine ⟨fun x i j _ ne => ?_, fun L => not_rank_one_routes L three h⟩
  have := construction_peaks (β := (1 : K)) (by grind) x i h j ne
  grind

/-- With three or more tokens, a head whose query and key matrices are both projectDim(k) does not
have its score peak strictly at the token pointed to on every input, whatever the embeddings. -/
@[refutes "bp.rank_one_routing"]
theorem not_projectDim_routes [OrderedField K] (L : Layer K n d d) (three : 3 ≤ n) (h : Fin 2)
    {k : Fin d} (query : L.query h = projectDim k) (key : L.key h = projectDim k) :
    ¬ L.Routes h := by
  intro routes
  let x : Input K n := ⟨fun _ => 1 / 2, fun i _ => i⟩
  refine not_three_peaks three (L.embed x · k) (L.embed x · k) fun i j ne => ?_
  have := routes x i j (fun _ => inRange_half) ne
  simp only [Layer.score, query, key, projectDim, mulVec_crossProject, single_dot] at this
  simpa only [single, if_true] using this

variable [ExpField K]

/-- σ(w₀·logit a + w₁·logit b + c) equals updateBelief(a, b) for all a and b in [1/20, 19/20] if
and only if w₀ = w₁ = 1 and c = 0. So exactness on all of (0, 1)² forces the same. -/
@[proves "bp.uniqueness_ffn"]
theorem ffn_exact_iff (w0 w1 c : K) :
    (∀ a b, InRange a → InRange b → ffn w0 w1 c a b = updateBelief a b) ↔
      w0 = 1 ∧ w1 = 1 ∧ c = 0 := by
  constructor
  · intro exact
    have linear (a b : K) (ha : InRange a) (hb : InRange b) :
        w0 * logit a + w1 * logit b + c = logit a + logit b := by
      rw [← logit_ffn, exact a b ha hb, logit_updateBelief ha.uncertain hb.uncertain]
    have centre := linear _ _ inRange_half inRange_half
    have first := linear _ _ inRange_high inRange_half
    have second := linear _ _ inRange_half inRange_high
    have nonzero := logit_high_ne_zero (K := K)
    rw [logit_half] at centre first second
    clear exact linear
    grind
  · rintro ⟨rfl, rfl, rfl⟩ a b ha hb
    exact ffn_one_one_zero ha.uncertain hb.uncertain

/-- Exact outputs do not force the BP weights. In this layer one head averages the two beliefs
pointed to, the other copies the first, and a slot reads 2·h₀ − h₁. With attention shared equally
among the top scores, it is exact on every input. -/
@[refutes "bp.uniqueness", refutes "bp.uniqueness_intermediate"]
theorem not_exact_forces_weights : ∃ L : Layer K 2 8 2,
    (∀ (x : Input K 2) i, x.Valid → L.output averageHardmax x i = x.reference i) ∧
    (∀ (x : Input K 2) i,
      dot (L.attention averageHardmax x i 0) x.belief = (x.pointed i 0 + x.pointed i 1) / 2) ∧
    L.gain 1 0 = 2 ∧ L.gain 1 1 = -1 := by
  refine ⟨mixedHeads, fun x i valid => ?_, fun x i => mixedHeads_gathers x i 0, mixedHeads_gain⟩
  have slots : mixedHeads.slot (mixedHeads.attention averageHardmax x i) x i = x.pointed i := by
    funext s
    rcases fin_two s with rfl | rfl <;> simp [mixedHeads_slot, mixedHeads_gathers] <;> grind
  rw [Layer.output, slots]
  exact Layer.readout_eq_updateBelief rfl rfl fun _ => valid _

/-- Let each slot read one head and nothing else, and let each head attend to one token, whatever
the beliefs. If the output is exactly updateBelief of two different tokens' beliefs, then the heads
attend to those two tokens, in either order, and the bias is 0. Each slot then holds its token's
belief m with weight 1, or 1 − m with weight −1. -/
@[corrects "bp.uniqueness", corrects "bp.uniqueness_intermediate"]
theorem exact_forces_weights_of_separate (L : Layer K n d r) (N : Normaliser K n)
    (wiring : Fin n → Fin 2 → Fin n) (i : Fin n) (attended : Fin 2 → Fin n)
    (distinct : wiring i 0 ≠ wiring i 1)
    (separate : ∀ s, L.gain s (1 - s) = 0 ∧ L.selfGain s = 0)
    (sharp : ∀ m : Vec K n, (∀ j, InRange (m j)) →
      L.attention N ⟨m, wiring⟩ i = fun h => single (attended h) 1)
    (exact : ∀ m : Vec K n, (∀ j, InRange (m j)) →
      L.output N ⟨m, wiring⟩ i = updateBelief (m (wiring i 0)) (m (wiring i 1))) :
    (attended 0 = wiring i 0 ∧ attended 1 = wiring i 1 ∨
        attended 0 = wiring i 1 ∧ attended 1 = wiring i 0) ∧
      L.bias = 0 ∧
      ∀ s (m : Vec K n), (∀ j, InRange (m j)) →
        let u := L.slot (L.attention N ⟨m, wiring⟩ i) ⟨m, wiring⟩ i s
        u = m (attended s) ∧ L.weight s = 1 ∨ u = 1 - m (attended s) ∧ L.weight s = -1 := by
  obtain ⟨offset, slots⟩ : ∃ offset : Vec K 2, ∀ s (m : Vec K n), (∀ j, InRange (m j)) →
      L.slot (L.attention N ⟨m, wiring⟩ i) ⟨m, wiring⟩ i s =
        L.gain s s * m (attended s) + offset s := by
    refine ⟨L.offset (fun h => single (attended h) 1) wiring i, fun s m range => ?_⟩
    have := separate s
    rw [sharp m range, L.slot_eq_affine]
    rcases fin_two s with rfl | rfl <;> simp at this <;> simp [this]
  obtain ⟨order, bias, rigid⟩ := slots_rigid (w := L.weight) (g := fun s => L.gain s s)
    (o := offset) (b := L.bias) attended distinct fun m range => by
      rw [← logit_updateBelief (range _).uncertain (range _).uncertain, ← exact m range,
        Layer.output, Layer.readout, logit_ffn, slots 0 m range, slots 1 m range]
  refine ⟨order, bias, fun s m range => ?_⟩
  simp only [slots s m range]
  have := rigid s
  clear slots rigid sharp exact separate
  grind

attribute [corrects "bp.uniqueness"] Layer.output_changeBasis Layer.output_changeHeadBasis
  Layer.output_complement Layer.output_swapHeads Layer.output_swapSlots

end BPVerify
