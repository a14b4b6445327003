"""Turing machines on binary numbers, and an encoder that learns their step functions."""
