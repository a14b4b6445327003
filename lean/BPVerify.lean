import BPVerify.Algebra.Cast
import BPVerify.Certificate.Tactic
import BPVerify.Export.Specification
import BPVerify.Theorems.Reals
