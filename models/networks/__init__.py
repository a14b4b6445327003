"""Bayesian networks and factor graphs: reading them, and compiling them into transformers."""
