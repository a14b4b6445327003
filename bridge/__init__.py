"""Everything that comes from Lean or goes to it. Nothing here imports torch."""
