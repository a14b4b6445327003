import BPVerify.Algebra.Cast
import BPVerify.Certificate.Tactic
import BPVerify.Derive.Calculus
import BPVerify.Derive.Shape
import BPVerify.Export.Specification
import BPVerify.Theorems.PhaseReals
import BPVerify.Theorems.Reals
import BPVerify.Theorems.SoftmaxReals
