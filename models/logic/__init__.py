"""Hard attention as temporal logic: formulas, transformers and automata."""
