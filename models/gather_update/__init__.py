"""The gather-update layer: its proven weights, its training, and reading it from other modules."""
