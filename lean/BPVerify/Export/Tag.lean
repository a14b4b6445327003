import Lean

/-!
# Tags that tie theorems to the claims of the source articles

`@[proves "id"]`, `proves_part`, `refutes`, `corrects` and `qualifies` take the ids of
`bridge/claims.toml`. Only a theorem with a docstring can be tagged. One that the library itself
builds on is tagged from `Theorems/`, with `attribute`.
-/

namespace BPVerify

open Lean

/-- A theorem, and what it does to a claim. -/
structure Tag where
  claim : String
  role : String
  theoremName : Name

initialize tags : SimplePersistentEnvExtension Tag (Array Tag) ←
  registerSimplePersistentEnvExtension { addEntryFn := Array.push, addImportedFn := Array.flatten }

/-- The theorem proves the claim as written. -/
syntax (name := proves) "proves " str : attr

/-- The theorem proves a part of the claim, or a special case. -/
syntax (name := proves_part) "proves_part " str : attr

/-- The theorem shows that the claim is false on its most charitable reading. -/
syntax (name := refutes) "refutes " str : attr

/-- The theorem is the true form of a refuted claim. -/
syntax (name := corrects) "corrects " str : attr

/-- The theorem bears on the claim, and settles no part of it. -/
syntax (name := qualifies) "qualifies " str : attr

initialize
  for role in [``proves, ``proves_part, ``refutes, ``corrects, ``qualifies] do
    registerBuiltinAttribute {
      ref := role
      name := .mkSimple role.getString!
      descr := "ties a theorem to a claim"
      add := fun theoremName stx _ => do
        unless wasOriginallyTheorem (← getEnv) theoremName do
          throwError "{theoremName} is not a theorem"
        let some claim := stx[1].isStrLit? | throwError "expected the id of a claim"
        modifyEnv (tags.addEntry · { claim, role := role.getString!, theoremName })
    }

end BPVerify
