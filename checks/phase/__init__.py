"""The conditions of phase coherence, and the comparison of cells."""
