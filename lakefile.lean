import Lake
open Lake DSL

package bpverify where
  leanOptions := #[⟨`autoImplicit, false⟩]

@[default_target]
lean_lib BPVerify where
  srcDir := "lean"
