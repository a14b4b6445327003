import ExtractData

/-!
# One file's syntax, tactic states and premises

`run` reads `request.json`, elaborates a source file as Lake does, and writes to `trace.json` what
LeanDojo's traversal finds in it. `ExtractData` is compiled from the installed lean-dojo.
-/

open Lean Elab System

namespace Trace

structure Request where
  searchPath : Array FilePath
  source : FilePath
  /-- The file in which Lake recorded the module's name and options. -/
  setup : FilePath
  /-- The project's folder, against which a module resolves relative paths. -/
  folder : FilePath
  deriving FromJson

unsafe def run : IO Unit := do
  let request : Request ← IO.ofExcept (Json.parse (← IO.FS.readFile "request.json") >>= fromJson?)
  let output := (← IO.currentDir) / "trace.json"
  IO.Process.setCurrentDir request.folder
  searchPathRef.set request.searchPath.toList
  enableInitializersExecution
  let setup ← ModuleSetup.load request.setup
  let options := setup.options.toOptions
  let input := Parser.mkInputContext (← IO.FS.readFile request.source) request.source.toString
  let (header, parserState, messages) ← Parser.parseHeader input
  -- Under the module system, only an editor's import has the positions of premises.
  let (env, messages) ←
    processHeader header (Elab.inServer.set options true) messages input (mainModule := setup.name)
  let start := { Command.mkState env messages options with infoState.enabled := true }
  let finished ← IO.processCommands input parserState start
  let state := finished.commandState
  if let some error := state.messages.toList.find? (·.severity == .error) then
    throw (.userError (← error.toString))
  let traversal := LeanDojo.Traversal.traverseForest state.infoState.trees.toArray state.env
  let commands := #[header.raw] ++ finished.commands.pop
  let (trace, _) ← (traversal.run' ⟨commands, #[], #[]⟩).run'.toIO
    { fileName := input.fileName, fileMap := input.fileMap, maxHeartbeats := 0 } { env := state.env }
  IO.FS.writeFile output (toJson trace).compress

end Trace
