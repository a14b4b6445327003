import BPVerify.Algebra.Field

/-!
# Arithmetic expressions as data

What Python receives is a `Term`. Constructions are defined as the values of terms, and each
exported formula is proved equal to the definition that it stands for.
-/

namespace BPVerify

/-- An arithmetic expression that may apply the function symbols in `F`. -/
inductive Term (F : Type) where
  | num (n : Nat)
  | var (name : String)
  | add (a b : Term F)
  | sub (a b : Term F)
  | mul (a b : Term F)
  | div (a b : Term F)
  | neg (a : Term F)
  | apply (f : F) (a : Term F)

/-- The function symbols of an `ExpField`. -/
inductive Analytic where
  | exp
  | log

/-- What the function symbols `F` mean in `K`. -/
class Interprets (F K : Type) where
  apply : F → K → K

instance {K : Type} : Interprets Empty K := ⟨nofun⟩

instance {K : Type} [ExpField K] : Interprets Analytic K where
  apply
    | .exp => exp
    | .log => log

namespace Term

variable {F K : Type}

instance {n : Nat} : OfNat (Term F) n := ⟨num n⟩
instance : Add (Term F) := ⟨add⟩
instance : Sub (Term F) := ⟨sub⟩
instance : Mul (Term F) := ⟨mul⟩
instance : Div (Term F) := ⟨div⟩
instance : Neg (Term F) := ⟨neg⟩

/-- The value of a term, given those of its variables. -/
def eval [OrderedField K] [Interprets F K] (value : String → K) : Term F → K
  | num n => OfNat.ofNat n
  | var name => value name
  | add a b => a.eval value + b.eval value
  | sub a b => a.eval value - b.eval value
  | mul a b => a.eval value * b.eval value
  | div a b => a.eval value / b.eval value
  | neg a => -a.eval value
  | apply f a => Interprets.apply f (a.eval value)

/-- The value of a term under a list of bindings. An unbound variable counts as zero. -/
def evalAt [OrderedField K] [Interprets F K] (t : Term F) (bindings : List (String × K)) : K :=
  t.eval fun name => (bindings.lookup name).getD 0

end Term

/-- A function of named arguments, as data. -/
structure Formula where
  arguments : List String
  term : Term Analytic

/-- The value of a formula at its arguments, in order. -/
def Formula.eval {K : Type} [ExpField K] (f : Formula) (values : List K) : K :=
  f.term.evalAt (f.arguments.zip values)

end BPVerify
