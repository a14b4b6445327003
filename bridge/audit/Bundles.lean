import Lean.Data.Json
import Lean.Environment

/-!
# Several modules as one

`leanchecker` spends most of a small module's time on loading its imports. `run` reads
`request.json` and writes the constants of each group of modules to one `.olean` file, so that the
imports are loaded once for the group.
-/

open Lean System

namespace Bundles

structure Bundle where
  output : FilePath
  imports : Array (Array String)
  /-- The parts of each compiled module. The last part includes what is private. -/
  modules : Array (Array FilePath)
  deriving FromJson

def write (bundle : Bundle) : IO Unit := do
  let mut constants := #[]
  for files in bundle.modules do
    let some (data, _) := (← readModuleDataParts files).back? | throw (.userError "no data")
    constants := constants ++ data.constants
  let imports := bundle.imports.map fun parts => { module := parts.foldl .str .anonymous }
  saveModuleData bundle.output `BPVerifyBundle
    { (default : ModuleData) with imports, constants, constNames := constants.map (·.name) }

def run : IO Unit := do
  let bundles : Array Bundle ←
    IO.ofExcept (Json.parse (← IO.FS.readFile "request.json") >>= fromJson?)
  bundles.forM write
  IO.FS.writeFile "bundles.json" (toJson bundles.size).compress

end Bundles
