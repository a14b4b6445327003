import BPVerify.Layer.Defs
import BPVerify.Rewrite.Marginals
import Lean.Data.Json

/-!
Evaluates the library's definitions over `Rat`. It reads a JSON list of cases from standard input,
and prints a list of results. A rational comes in as `[numerator, denominator]`.
-/

open BPVerify Lean

instance : ToJson Rat := ⟨fun q => toJson (toString q)⟩

instance {α : Type} {n : Nat} [ToJson α] : ToJson (Fin n → α) := ⟨fun f => toJson (Array.ofFn f)⟩

/-- Reads a value of any nesting. A malformed case panics, which fails the run. -/
class Read (α : Type) where
  read : Json → α

def items (json : Json) : Array Json := json.getArr?.toOption.get!

def field {α : Type} [Read α] (json : Json) (name : String) : α := Read.read (json.getObjValD name)

instance : Read Nat := ⟨fun json => json.getNat?.toOption.get!⟩

instance : Read Rat :=
  ⟨fun json => mkRat (items json)[0]!.getInt?.toOption.get! (Read.read (items json)[1]!)⟩

instance {n : Nat} : Read (Fin (n + 1)) := ⟨fun json => Fin.ofNat _ (Read.read json)⟩

instance {α : Type} [Read α] : Read (List α) := ⟨fun json => (items json).toList.map Read.read⟩

instance {α : Type} {n : Nat} [Read α] : Read (Fin n → α) :=
  ⟨fun json i => Read.read (items json)[i]!⟩

/-- Each token's scores, and its clamped slots under hardmax. -/
def evaluateLayer (case : Json) (last d r : Nat) : Json :=
  let L : Layer Rat (last + 1) d r := {
    belief := field case "embed.belief"
    position := field case "embed.position"
    pointer := field case "embed.pointer"
    query := field case "attn.query"
    key := field case "attn.key"
    value := field case "attn.value"
    read := field case "ffn.read"
    readBias := field case "ffn.read_bias"
    weight := field case "ffn.weight"
    bias := (field case "ffn.bias" : Vec Rat 1) 0 }
  let x : Input Rat (last + 1) := ⟨field case "beliefs", field case "pointers"⟩
  toJson fun i : Fin (last + 1) =>
    let attention := Vector.ofFn fun h => Vector.ofFn (L.attention hardmax x i h)
    json% {
      scores: $(L.score x i),
      slots: $(fun s => clamp (L.slot (fun h j => attention[h][j]) x i s))
    }

/-- Tables come flat, with the last variable of the scope changing fastest. -/
def readGraph (case : Json) (last F : Nat) : Option (FactorGraph Rat (last + 1) F) :=
  let scope : Fin F → List (Fin (last + 1)) := field case "scopes"
  let states : Fin (last + 1) → Nat := field case "states"
  let tables : Fin F → List Rat := field case "tables"
  let index (a : Fin F) (row : List Nat) :=
    ((scope a).zip row).foldl (fun i (v, s) => i * states v + s) 0
  if distinct : ∀ a, (scope a).Nodup then
    some ⟨states, scope, distinct, fun a row => (tables a)[index a row]!⟩
  else none

/-- Beliefs and marginals. Messages are stored between rounds, so that none is computed twice. -/
def evaluateGraph (case : Json) {V F : Nat} (G : FactorGraph Rat V F) : Json := Id.run do
  let store (μ : Messages Rat V F) := Vector.ofFn fun a => Vector.ofFn fun v =>
    if v ∈ G.scope a then (List.range (G.states v)).map (μ a v) else []
  let mut stored := store (G.messages 0)
  for _ in [:field case "rounds"] do
    stored := store (G.round fun a v s => stored[a][v][s]!)
  let table (p : Fin V → Nat → Rat) := fun v => (List.range (G.states v)).map (p v)
  return json% {
    forest: $(decide G.IsForest),
    within_diameter: $(decide (G.DiameterAtMost (field case "diameter"))),
    beliefs: $(table (G.beliefFrom fun a v s => stored[a][v][s]!)),
    marginals: $(table G.marginal)
  }

/-- `f` on a rational, by way of the nearest floats. -/
def rounded (f : Float → Float) (q : Rat) : Rat :=
  let (mantissa, exponent) := (f ((Float.ofInt (q * 2 ^ 200).floor).scaleB (-200))).frExp
  (mantissa.scaleB 53).toInt64.toInt * (2 : Rat) ^ (exponent - 53)

/-- Lets the definitions that use `exp` and `log` run. The laws hold only up to rounding, so this is
unsafe, and no theorem can use it. -/
unsafe instance : ExpField Rat where
  exp := rounded Float.exp
  log := rounded Float.log
  exp_add := lcProof
  one_add_le_exp := lcProof
  exp_log := lcProof

def readBlock (case : Json) (d r m₁ m₂ : Nat) : Block Rat d 2 r m₁ m₂ where
  query := field case "query"
  key := field case "key"
  value := field case "value"
  output := field case "output"
  first := ⟨field case "first.weight", field case "first.bias"⟩
  second := ⟨field case "second.weight", field case "second.bias"⟩
  third := ⟨field case "third.weight", field case "third.bias"⟩

/-- A stack is what `evaluateStack` computes, apart from the storing. -/
example {K : Type} [ExpField K] {n d H r m₁ m₂ : Nat} (N) (B : Block K d H r m₁ m₂) (rest)
    (X : Fin n → Vec K d) :
    Block.stack N (B :: rest) X = Block.stack N rest fun i => B.feedForward (B.attend N X i) := rfl

/-- The residual stream after the blocks, under softmax. -/
unsafe def evaluateStack (case : Json) (n d r m₁ m₂ : Nat) : Json := Id.run do
  let store (X : Fin n → Vec Rat d) := Vector.ofFn fun i => Vector.ofFn fun k => rounded id (X i k)
  let mut stream := store (field case "tokens")
  for weights in items (case.getObjValD "blocks") do
    let B := readBlock weights d r m₁ m₂
    let attended := store (B.attend softmax fun i k => stream[i][k])
    stream := store fun i => B.feedForward fun k => attended[i][k]
  return toJson fun (i : Fin n) (k : Fin d) => stream[i][k]

instance : Read Connective where
  read json := match json.getStr?.toOption.get! with | "and" => .and | "or" => .or | _ => .xor

/-- A graph's scopes and tokens. The scopes are stored, so that none is computed twice. -/
unsafe def evaluateTokens {V F : Nat} (G : FactorGraph Rat V F) : Json :=
  let scopes := Vector.ofFn G.scope
  let tokens : Json := toJson <| FactorGraph.tokens { G with
    scope := fun a => scopes[a]
    scope_nodup := fun a => by simpa [scopes] using G.scope_nodup a }
  json% { scopes: $(scopes.toList.map (·.map Fin.val)), tokens: $tokens }

/-- Those of the rewritten graph, and each old variable's first copy. -/
unsafe def evaluateRewriting (case : Json) {V F : Nat} (G : FactorGraph Rat V F) : Json :=
  (evaluateTokens ((G.rewritten (field case "connectives")).floor (field case "floor"))).setObjVal!
    "renamed" (toJson fun v => (G.renamed v).val)

/-- The error recursion, by edge and then by variable. -/
unsafe def evaluateErrors (case : Json) {V F : Nat} (G : FactorGraph Rat V F) : Json :=
  let perEdge (name : String) (_ : Nat) : PerEdge Rat V F :=
    fun a v => (field case name : List Rat)[(G.token a v).val]!
  let errors := G.errorBound (perEdge "own") (perEdge "slopes") (field case "rounds")
  json% { messages: $(G.edges.map fun (a, v) => errors a v), beliefs: $(G.beliefError errors) }

unsafe def main : IO Unit := do
  let cases ← IO.ofExcept (Json.parse (← (← IO.getStdin).getLine))
  IO.println <| Json.compress <| toJson <| (items cases).map fun case =>
    match (field case "sizes" : List Nat) with
    | [n, d, r] => evaluateLayer case (n - 1) d r
    | [n, d, r, m₁, m₂] => evaluateStack case n d r m₁ m₂
    | [V, F] => toJson <| (readGraph case (V - 1) F).map fun G =>
      match (case.getObjValD "question").getStr?.toOption with
      | some "rewriting" => evaluateRewriting case G
      | some "errors" => evaluateErrors case G
      | _ => evaluateGraph case G
    | _ => .null
