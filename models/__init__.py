"""Torch modules, their tasks, training and checkpoints."""
