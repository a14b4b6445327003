import Lean

/-!
# Statements as people read them

`run` reads `request.json` and writes `statements.json`. It imports the project to print with its
notation, so the text is for the reviewer of a lock file only. No verdict rests on it.
-/

open Lean System

namespace Statements

structure Request where
  searchPath : Array FilePath
  /-- Each theorem, as the parts of its module's name and its place in that module. -/
  theorems : Array (Array String × Nat)
  deriving FromJson

unsafe def run : IO Unit := do
  let request : Request ← IO.ofExcept (Json.parse (← IO.FS.readFile "request.json") >>= fromJson?)
  let theorems := request.theorems.map fun (parts, place) => (parts.foldl Name.str .anonymous, place)
  searchPathRef.set request.searchPath.toList
  enableInitializersExecution
  let env ← importModules (theorems.map ({ module := ·.1 })) {} (loadExts := true)
  let options := Options.empty.setBool `pp.deepTerms true |>.setBool `pp.funBinderTypes true
  let statements ← theorems.mapM fun (module, place) => do
    let some index := env.getModuleIdx? module | throw (.userError s!"{module} is not imported")
    let name := env.header.moduleData[index.toNat]!.constNames[place]!
    let context : Core.Context :=
      { fileName := "", fileMap := default, options, maxHeartbeats := 0, maxRecDepth := 100000,
        currNamespace := ((privateToUserName? name).getD name).getPrefix }
    let (signature, _) ← (PrettyPrinter.ppSignature name).run'.toIO context { env }
    return signature.fmt.pretty (width := 96)
  IO.FS.writeFile "statements.json" (toJson statements).compress

end Statements
