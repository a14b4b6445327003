"""Posteriors of networks, claims about them, and the graph that a layer implies."""
