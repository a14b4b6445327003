"""Softmax as the Born rule: identities, circuits and measurement."""
