import BPVerify.Algebra.Cast
import BPVerify.Export.Specification
import BPVerify.Real.Exponential
import BPVerify.Theorems.Pooling
