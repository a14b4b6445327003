"""Audits the proofs of a Lake project."""
