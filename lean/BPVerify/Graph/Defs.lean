/-! # Paths, cycles and diameter, for a graph given by its adjacency relation -/

namespace BPVerify

variable {α : Type}

/-- `Path adjacent u z nodes`: `nodes` lists a path from `u` to `z` that visits no node twice. -/
inductive Path (adjacent : α → α → Prop) : α → α → List α → Prop
  | single (u : α) : Path adjacent u u [u]
  | cons {u w z : α} {nodes : List α} :
    adjacent u w → u ∉ nodes → Path adjacent w z nodes → Path adjacent u z (u :: nodes)

/-- The graph has no cycle: no edge closes a path of three or more nodes. -/
def Acyclic (adjacent : α → α → Prop) : Prop :=
  ∀ u z nodes, Path adjacent u z nodes → 3 ≤ nodes.length → ¬ adjacent z u

/-- No path has more than `d` edges. In a tree, this says that the diameter is at most `d`. -/
def PathsAtMost (adjacent : α → α → Prop) (d : Nat) : Prop :=
  ∀ u z nodes, Path adjacent u z nodes → nodes.length ≤ d + 1

end BPVerify
