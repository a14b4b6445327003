import BPVerify.Algebra.Cast
import BPVerify.Export.Specification
import BPVerify.Theorems.Reals
