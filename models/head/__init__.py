"""Decoding from a language model's output layer."""
