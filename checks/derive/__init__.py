"""Derivations of identities between beliefs, checked by Lean."""
