import Lean.CoreM
import Lean.Compiler.ExternAttr
import Lean.Compiler.ImplementedByAttr
import Lean.Data.Json
import Lean.DeclarationRange
import Lean.ProjFns
import Lean.Util.FoldConsts
import Lean.Util.Recognizers

/-!
# The dependency graph of a built project

`run` reads `request.json` and writes `graph.json`: every constant of the project's modules, every
constant that they reach, and the structure of each statement and of the definitions under it.

The project's `.olean` files are read as data and never imported. So none of its notation, instances
or initialisers can change what runs here, the axiom lists that it stored are not trusted, private
constants are in view, and two modules may declare the same name.
-/

open Lean System

namespace Graph

structure Request where
  searchPath : Array FilePath
  projectFolder : FilePath
  coreFolder : FilePath
  roots : Array (Array String)
  deriving FromJson

inductive Origin | project | dependency | core
  deriving BEq, Inhabited, ToJson

structure Module where
  name : Name
  origin : Origin
  files : Array FilePath
  data : ModuleData
  imports : Array Nat
  /-- Bit `i` is set if module `i` is this one or one of its transitive imports. -/
  sees : Nat
  /-- The serial number of its first constant. -/
  first : Nat
  deriving Inhabited

/-- A constant, as its module and its place in that module. Names need not be unique. -/
structure Site where
  module : Nat
  place : Nat
  /-- Its place among the constants of all modules. -/
  serial : Nat
  deriving Inhabited

structure State where
  modules : Array Module := #[]
  moduleIndex : Std.HashMap Name Nat := {}
  /-- This script is interpreted, and `NameMap`'s operations are compiled where a hash map's are not. -/
  declared : NameMap (List Site) := {}
  /-- The constants of the output, in order. -/
  sites : Array Site := #[]
  /-- For each serial number, the constant's place in `sites`. -/
  ids : Array (Option Nat) := #[]

abbrev M := StateRefT State IO

/-- The parts of a compiled module, and the last one's data, which includes what is private. -/
def readModule (file : FilePath) : IO (Array FilePath × ModuleData) := do
  let files := #[file, OLeanLevel.server.adjustFileName file, OLeanLevel.private.adjustFileName file]
  let files := if ← files[2]!.pathExists then files else #[file]
  let some (data, _) := (← readModuleDataParts files).back? | throw (.userError s!"{file} is empty")
  if data.isModule != (files.size > 1) || data.constNames != data.constants.map (·.name) then
    throw (.userError s!"{file} is inconsistent")
  return (files, data)

/-- Load a module after its imports. Lean's own modules come from `running` where it has them. -/
partial def load (request : Request) (running : Environment) (name : Name) : M Nat := do
  if let some index := (← get).moduleIndex[name]? then return index
  let some file ← SearchPath.findModuleWithExt request.searchPath.toList "olean" name
    | throw (.userError s!"the build left no .olean file for {name}")
  let isIn (folder : FilePath) := file == modToFilePath folder name "olean"
  let origin : Origin :=
    if isIn request.projectFolder then .project
    else if isIn request.coreFolder then .core else .dependency
  let (files, data) ← match origin, running.getModuleIdx? name with
    | .core, some index => pure (#[file], running.header.moduleData[index.toNat]!)
    | _, _ => readModule file
  let imports ← data.imports.mapM (load request running ·.module)
  modifyGet fun ⟨modules, moduleIndex, declared, sites, ids⟩ =>
    let index := modules.size
    let sees := imports.foldl (· ||| modules[·]!.sees) (1 <<< index)
    let declared := data.constNames.size.fold (init := declared) fun place _ declared =>
      let name := data.constNames[place]
      declared.insert name (⟨index, place, ids.size + place⟩ :: (declared.find? name).getD [])
    let modules := modules.push { name, origin, files, data, imports, sees, first := ids.size }
    let ids := ids ++ .replicate data.constNames.size none
    (index, ⟨modules, moduleIndex.insert name index, declared, sites, ids⟩)

def moduleOf (site : Site) : M Module := return (← get).modules[site.module]!

def infoOf (site : Site) : M ConstantInfo := return (← moduleOf site).data.constants[site.place]!

/-- Every constant that `name` can mean in `module`. Lean merges theorems that agree in name and
statement, so there can be several, and a fault in any of them counts. -/
def resolve (module : Module) (name : Name) : M (List Site) := do
  return (((← get).declared.find? name).getD []).filter (module.sees.testBit ·.module)

/-- The number of a constant in the output. Asking for it puts the constant in the output. -/
def idOf (site : Site) : M Nat := do
  if let some id := (← get).ids[site.serial]! then return id
  modifyGet fun s =>
    let id := s.sites.size
    (id, { s with sites := s.sites.push site, ids := s.ids.set! site.serial id })

/-! ## Structure

A term is written as a numbered list of its distinct subterms. Names of bound variables and of
universes are left out, and so are proofs: by proof irrelevance they cannot change a meaning.
-/

structure Shape where
  visited : Std.HashMap Expr Nat := {}
  numbers : Std.HashMap String Nat := {}
  text : String := ""
  mentions : Array Nat := #[]

def intern (line : String) : StateRefT Shape M Nat := do
  if let some number := (← get).numbers[line]? then return number
  modifyGet fun s =>
    let number := s.numbers.size
    (number, { s with numbers := s.numbers.insert line number, text := s.text ++ line ++ ";" })

def levelShape (params : List Name) : Level → String
  | .zero => "0"
  | .succ u => s!"s{levelShape params u}"
  | .max u v => s!"m{levelShape params u}{levelShape params v}"
  | .imax u v => s!"i{levelShape params u}{levelShape params v}"
  | .param name => s!"p{params.idxOf name}."
  | .mvar _ => "?"

/-- The number of every proof, which `shapeOf` interns first. -/
def proof := 0

partial def termShape (module : Module) (params : List Name) (e : Expr) : StateRefT Shape M Nat := do
  if let some number := (← get).visited[e]? then return number
  let go := termShape module params
  let number ← match e with
    | .const name levels => do
      let site :: _ ← resolve module name | intern "unknown"
      if (← infoOf site) matches .thmInfo _ then pure proof else
        let id ← idOf site
        let place ← modifyGet fun s =>
          let place := s.mentions.idxOf id
          (place, if place < s.mentions.size then s else { s with mentions := s.mentions.push id })
        intern s!"const {place} {levels.map (levelShape params)}"
    | .app f a => do
      let f ← go f
      if f == proof then pure proof else intern s!"app {f} {← go a}"
    | .lam _ type body _ => do
      let body ← go body
      if body == proof then pure proof else intern s!"fun {← go type} {body}"
    | .forallE _ type body _ => do intern s!"forall {← go type} {← go body}"
    | .letE _ type value body _ => do intern s!"let {← go type} {← go value} {← go body}"
    | .proj _ field value => do intern s!"field {field} {← go value}"
    | .mdata _ value => go value
    | .sort level => intern s!"sort {levelShape params level}"
    | .bvar index => intern s!"var {index}"
    | .lit (.natVal n) => intern s!"nat {n}"
    | .lit (.strVal s) => intern s!"string {s.quote}"
    | .fvar _ | .mvar _ => intern "open"
  modify fun s => { s with visited := s.visited.insert e number }
  return number

def kindOf : ConstantInfo → String
  | .axiomInfo _ => "axiom"
  | .defnInfo _ => "def"
  | .thmInfo _ => "theorem"
  | .opaqueInfo _ => "opaque"
  | .quotInfo _ => "quotient"
  | .inductInfo _ => "inductive"
  | .ctorInfo _ => "constructor"
  | .recInfo _ => "recursor"

/-- What a constant means: its type, with a definition's value or an inductive's constructors. -/
def shapeOf (module : Module) (info : ConstantInfo) : M Shape := do
  let constants (names : List Name) := names.map (Expr.const · [])
  let (detail, terms) := match info with
    | .defnInfo v => ("", [v.value])
    | .opaqueInfo v => ("", [v.value])
    | .inductInfo v => (s!"{v.numParams}", constants (v.ctors ++ v.all))
    | .ctorInfo v => (s!"{v.cidx}", constants [v.induct])
    | .recInfo v => ("", constants v.all)
    | _ => ("", [])
  let write : StateRefT Shape M Nat := do
    discard (intern "proof")
    let numbers ← (info.type :: terms).mapM (termShape module info.levelParams)
    intern s!"{kindOf info} {info.levelParams.length} {detail} {numbers}"
  return (← write.run {}).2

/-! ## Output -/

/-- What Lean's own extensions recorded about the constants of one module. -/
structure Notes where
  ranges : NameMap DeclarationRanges := {}
  projections : NameMap ProjectionFunctionInfo := {}
  implementations : NameMap Name := {}
  externs : NameMap ExternAttrData := {}
  deriving Inhabited

unsafe def notesOf (module : Module) : Notes :=
  let read {α : Type} (extension : Name) : NameMap α :=
    module.data.entries.foldl (init := {}) fun map (name, entries) =>
      if name != extension then map else
        (unsafeCast entries : Array (Name × α)).foldl (fun map (key, v) => map.insert key v) map
  { ranges := read declRangeExt.name
    projections := read projectionFnInfoExt.name
    implementations := read Compiler.implementedByAttr.ext.name
    externs := read externAttr.ext.name }

def spanJson (ranges : DeclarationRanges) : Json :=
  let position (p : Position) := toJson #[p.line, p.column]
  Json.mkObj [("start", position ranges.range.pos), ("end", position ranges.range.endPos),
    ("name", position ranges.selectionRange.pos)]

/-- The names in a constant's type and value. An inductive type also rests on its constructors. -/
def usedNames (info : ConstantInfo) : Array Name :=
  info.type.getUsedConstants ++ match info with
    | .defnInfo v => v.value.getUsedConstants
    | .thmInfo v => v.value.getUsedConstants
    | .opaqueInfo v => v.value.getUsedConstants
    | .inductInfo v => v.ctors.toArray
    | _ => #[]

/-- The modules that declare the name of `info`, unless they all declare the very same theorem. -/
def rivalsOf (info : ConstantInfo) : M (List Nat) := do
  let sites := ((← get).declared.find? info.name).getD []
  let same (site : Site) : M Bool := return match info, ← infoOf site with
    | .thmInfo ours, .thmInfo theirs => ours == theirs
    | _, _ => false
  return if sites.length == 1 || (← sites.allM same) then [] else sites.map (·.module)

/-- Whether a type is a proposition, as far as the constant at the head of its conclusion shows. -/
def isProposition (module : Module) (type : Expr) : M Bool := do
  let .const head _ := type.getForallBody.consumeMData.getAppFn | return false
  (← resolve module head).anyM fun site => return (← infoOf site).type.getForallBody.isProp

def constantJson (site : Site) (notes : Notes) : M Json := do
  let module ← moduleOf site
  let info ← infoOf site
  let name := info.name
  let mut uses := #[]
  let mut unknown := #[]
  for used in usedNames info do
    let sites ← resolve module used
    if sites.isEmpty then unknown := unknown.push used
    for target in sites do uses := uses.push (← idOf target)
  let mut fields := [("name", toJson ((privateToUserName? name).getD name).toString),
    ("kind", toJson (kindOf info)), ("module", toJson site.module), ("place", toJson site.place),
    ("uses", toJson uses)]
  if !unknown.isEmpty then fields := ("unknown", toJson unknown) :: fields
  if module.origin == .project then fields := ("rivals", toJson (← rivalsOf info)) :: fields
  if module.origin == .project && (info matches .defnInfo _ | .opaqueInfo _) then
    if ← isProposition module info.type then fields := ("proof", true) :: fields
  if isPrivateName name then fields := ("private", true) :: fields
  if info.isUnsafe then fields := ("unsafe", true) :: fields
  if let some ranges := notes.ranges.find? name then fields := ("span", spanJson ranges) :: fields
  if notes.projections.contains name then fields := ("projection", true) :: fields
  if notes.externs.contains name then fields := ("extern", true) :: fields
  if let some other := notes.implementations.find? name then
    fields := ("implemented_by", toJson other) :: fields
  -- The compiler swaps in `f._unsafe_rec`, and the right side of a `csimp` rule, for `f`.
  -- If the first is written by hand, or the second is unsafe, no proof stands behind the swap.
  if module.origin == .project && (info.isUnsafe || notes.ranges.contains name) then
    let replaced := match name, info.type.eq? with
      | .str f "_unsafe_rec", _ => if notes.ranges.contains name then some f else none
      | _, some (_, .const f _, .const ..) => if info.isUnsafe then some f else none
      | _, _ => none
    if let some f := replaced then
      fields := ("replaces", toJson (← (← resolve module f).mapM idOf)) :: fields
  return Json.mkObj fields

unsafe def graphJson (request : Request) (running : Environment) : M Json := do
  for root in request.roots do
    discard (load request running (root.foldl .str .anonymous))
  let modules := (← get).modules
  let mut pending := #[]
  for module in modules, index in [0:modules.size] do
    if module.origin == .project then
      for info in module.data.constants, place in [0:module.data.constants.size] do
        let id ← idOf ⟨index, place, module.first + place⟩
        if info matches .thmInfo _ | .axiomInfo _ then pending := pending.push id
  let notes := modules.map fun module =>
    Thunk.mk fun _ => if module.origin == .core then {} else notesOf module
  pending ← pending.filterM fun id => do
    let site := (← get).sites[id]!
    return notes[site.module]!.get.ranges.contains (← infoOf site).name
  let mut shaped : Std.HashSet Nat := {}
  let mut shapes := #[]
  while !pending.isEmpty do
    let id := pending.back!
    pending := pending.pop
    let site := (← get).sites[id]!
    let module ← moduleOf site
    if module.origin != .core && !shaped.contains id then
      let shape ← shapeOf module (← infoOf site)
      shaped := shaped.insert id
      shapes := shapes.push (Json.arr #[toJson id, shape.text, toJson shape.mentions])
      pending := pending ++ shape.mentions
  let mut constants := #[]
  while constants.size < (← get).sites.size do
    let site := (← get).sites[constants.size]!
    constants := constants.push (← constantJson site notes[site.module]!.get)
  let modules := modules.map fun module => Json.mkObj [
    ("parts", toJson (module.name.components.map (·.toString (escape := false)))),
    ("origin", toJson module.origin), ("files", toJson module.files),
    ("imports", toJson module.imports)]
  return Json.mkObj [("modules", .arr modules), ("constants", .arr constants), ("shapes", .arr shapes)]

unsafe def run : CoreM Unit := do
  let request ← IO.ofExcept (Json.parse (← IO.FS.readFile "request.json") >>= fromJson?)
  let graph ← (graphJson request (← getEnv)).run' {}
  IO.FS.writeFile "graph.json" graph.compress

end Graph
