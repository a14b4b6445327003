import BPVerify.Export.Tag
import BPVerify.Gates.Factor
import BPVerify.Gates.Lemmas

/-! # Gates of any arity split exactly into gates of two inputs -/

namespace BPVerify

variable {K : Type} [OrderedField K]

/-- In any factor graph, a factor on binary variables that holds a gate's table sends its output
exactly `Gate.message` of the messages from its inputs. -/
theorem toVariable_eq_gate_message {V F : Nat} {G : FactorGraph K V F} {ν : Messages K V F}
    {a : Fin F} {output : Fin V} {inputs : List (Fin V)} {g : Gate}
    (scope : G.scope a = output :: inputs)
    (table : ∀ y xs, G.table a (y :: xs) = g.table (xs.map (· == 1)) (y == 1))
    (two : G.states output = 2) (binary : ∀ u ∈ inputs, G.states u = 2 ∧ ν a u 0 = 1 - ν a u 1) :
    G.toVariable ν a output 1 = g.message (inputs.map (ν a · 1)) := by
  have distinct := scope ▸ G.scope_nodup a
  have mass (s : Nat) (lt : s < 2) :
      (∑ x ∈ (G.rows a), if x output = s then G.rowWeight ν a output x else 0) =
        g.mass (inputs.map (ν a · 1)) (s == 1) := by
    rw [Gate.mass, FactorGraph.rows, scope,
      sum_assignments_pinned distinct List.mem_cons_self (two ▸ lt), List.erase_cons_head,
      ← sum_assignments_eq_expectation (List.nodup_cons.mp distinct).2 binary]
    refine sum_congr fun x mem => ?_
    simp [FactorGraph.rowWeight, FactorGraph.entry, scope, table, Function.comp_def,
      (mem_assignments.mp mem).2 output (List.nodup_cons.mp distinct).1, Assignment.set]
  simp [FactorGraph.toVariable, normalise, two, List.range_succ, mass, Gate.message,
    Lean.Grind.Semiring.add_comm]

attribute [corrects "bp.ffn_or"] Gate.message_or_pair Gate.message_pool_pair

/-- An AND, OR or pooling factor with k ≥ 1 inputs splits into two-input factors. Their product,
summed over the new variables, is exactly the original table, so the joint distribution of the old
variables does not change. -/
@[proves_part "bp.binarise"]
theorem gate_binarise_exact (g : Gate) {k : Nat} (pos : 0 < k) (x : Nat → Bool) (output : Bool) :
    (g.binarise k).table x output = (g.table ((List.range k).map x) output : K) :=
  congrFun (BinaryCircuit.table_join x (by simpa) (by simpa using le_two_pow_ceilLog2 k)) output

/-- That split has at most ⌈log₂ k⌉ levels. -/
theorem gate_binarise_depth (g : Gate) (k : Nat) : (g.binarise k).depth ≤ ceilLog2 k := by
  rw [← Nat.zero_add (ceilLog2 k)]
  exact BinaryCircuit.depth_join (List.forall_mem_map.mpr fun _ _ => Nat.le_refl 0)

/-- Split each gate of a tree of AND, OR and pooling gates. For leaf beliefs in (0, 1), the same
message reaches its root. -/
theorem circuit_binarise_exact {c : Circuit} {k d : Nat} (within : c.Within k d) {p : Nat → K}
    (uncertain : ∀ i, Uncertain (p i)) : c.binarise.message p = c.message p := by
  induction within with
  | leaf => rfl
  | @gate d arity g child pos _ _ ih =>
    rw [Circuit.binarise, BinaryCircuit.message_join uncertain (by simpa)
      (by simpa using le_two_pow_ceilLog2 arity)]
    simp only [Circuit.message, List.map_map, Function.comp_def, ih]

/-- A tree of depth at most d, with at most k inputs per gate, splits into one of depth at most
d·⌈log₂ k⌉. This counts levels of gates from the leaves to the root, and not layers of a
transformer. -/
@[qualifies "bp.depth"]
theorem circuit_binarise_depth {c : Circuit} {k d : Nat} (within : c.Within k d) :
    c.binarise.depth ≤ d * ceilLog2 k := by
  induction within with
  | leaf => exact Nat.zero_le _
  | @gate d arity g child _ le _ ih =>
    have := ceilLog2_le_iff.mpr (Nat.le_trans le (le_two_pow_ceilLog2 k))
    refine Nat.le_trans (BinaryCircuit.depth_join (List.forall_mem_map.mpr fun j _ => ih j)) ?_
    rw [Nat.succ_mul]
    omega

end BPVerify
