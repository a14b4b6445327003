"""Bounds, counterexample search and weight matching. Checks never print."""
