import BPVerify.Algebra.Term
import BPVerify.Export.Tag

/-! # Terms, tensors and tags as JSON -/

namespace BPVerify

open Lean

/-- Rationals travel as text, `p/q`, so that they stay exact. -/
scoped instance : ToJson Rat := ⟨fun q => toJson (toString q)⟩

scoped instance {α : Type} {n : Nat} [ToJson α] : ToJson (Fin n → α) :=
  ⟨fun f => toJson (Array.ofFn f)⟩

scoped instance : ToJson Analytic where
  toJson
    | .exp => "exp"
    | .log => "log"

/-- A term as nested lists, each headed by its operation. -/
def Term.json {F : Type} [ToJson F] : Term F → Json
  | .num n => json% ["num", $(toString n)]
  | .var name => json% ["var", $name]
  | .add a b => json% ["add", $a.json, $b.json]
  | .sub a b => json% ["sub", $a.json, $b.json]
  | .mul a b => json% ["mul", $a.json, $b.json]
  | .div a b => json% ["div", $a.json, $b.json]
  | .neg a => json% ["neg", $a.json]
  | .apply f a => json% [$f, $a.json]

scoped instance {F : Type} [ToJson F] : ToJson (Term F) := ⟨Term.json⟩

/-- A formula, with the name of the theorem that says what it equals. -/
def Formula.json (f : Formula) (theoremName : Name) : Json :=
  json% { arguments: $f.arguments, term: $f.term, "theorem": $theoremName }

/-- A tag, with its theorem's docstring and statement. -/
def Tag.json (tag : Tag) : MetaM Json := do
  let some doc ← findDocString? (← getEnv) tag.theoremName
    | throwError "{tag.theoremName} is tagged, so it needs a docstring"
  let statement ← Meta.ppExpr (← getConstInfo tag.theoremName).type
  return json% {
    claim: $tag.claim,
    role: $tag.role,
    "theorem": $tag.theoremName,
    doc: $(doc.trimAscii.toString.replace "\n" " "),
    statement: $(statement.pretty 100)
  }

end BPVerify
