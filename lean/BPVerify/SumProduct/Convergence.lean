import BPVerify.Graph.Paths
import BPVerify.SumProduct.Messages

/-! # On a forest, the messages stop changing after half the diameter in rounds -/

namespace BPVerify

variable {K : Type} {V F : Nat}

theorem Adjacent.symm {scope : Fin F → List (Fin V)} (p q : Node V F) (h : Adjacent scope p q) :
    Adjacent scope q p := by
  cases p <;> cases q <;> exact h

instance (scope : Fin F → List (Fin V)) : DecidableRel (Adjacent scope)
  | .var v, .factor a | .factor a, .var v => inferInstanceAs (Decidable (v ∈ scope a))
  | .var _, .var _ | .factor _, .factor _ => instDecidableFalse

/-- All variables and all factors. -/
def Node.all : List (Node V F) := (List.finRange V).map .var ++ (List.finRange F).map .factor

theorem Node.mem_all (p : Node V F) : p ∈ Node.all := by cases p <;> simp [Node.all]

instance (scope : Fin F → List (Fin V)) : Decidable (Acyclic (Adjacent scope)) :=
  decidableForallPath Node.mem_all _

instance (scope : Fin F → List (Fin V)) (d : Nat) : Decidable (PathsAtMost (Adjacent scope) d) :=
  decidableForallPath Node.mem_all _

namespace FactorGraph

theorem diameterAtMost_nodes (G : FactorGraph K V F) : G.DiameterAtMost (V + F) :=
  fun _ _ _ path => Nat.le_succ_of_le <| by
    simpa [Node.all] using path.nodup.length_le_of_subset fun p _ => Node.mem_all p

variable [OrderedField K] {G : FactorGraph K V F} {d t : Nat}

/-- A message that still changes in round `t` has a path of `2 t` more edges behind it. -/
private theorem settled_of_path (forest : G.IsForest) (diameter : G.DiameterAtMost d) {a : Fin F}
    {v : Fin V} {z : Node V F} {nodes : List (Node V F)}
    (path : Path (Adjacent G.scope) (.factor a) z (.factor a :: .var v :: nodes))
    (enough : d ≤ nodes.length + 2 * t) : G.messages (t + 1) a v = G.messages t a v := by
  induction t generalizing a v nodes with
  | zero => have := diameter _ _ _ path; simp at this; omega
  | succ t ih =>
    refine round_congr fun u mem ne b mem' ne' s _ => congrFun ?_ s
    have longer := path.extend forest (x := .var u) (by exact mem) (by simp) (by simpa using ne)
    exact ih (longer.extend forest (x := .factor b) (by exact mem') (by simp) (by simpa using ne'))
      (by simp; omega)

theorem messages_settled (forest : G.IsForest) (diameter : G.DiameterAtMost d) (enough : d ≤ 2 * t)
    (a : Fin F) (v : Fin V) (mem : v ∈ G.scope a) :
    G.round (G.messages t) a v = G.messages t a v :=
  settled_of_path forest diameter (.cons (by exact mem) (by simp) (.single (Node.var v)))
    (by simpa)

end FactorGraph
end BPVerify
