"""Softmax as a measurement: circuits, and attention that samples."""
