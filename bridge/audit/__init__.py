"""Builds a Lake project and reads what it declares. The judgement is `bpverify.checks.proofs`."""
