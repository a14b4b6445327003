"""Decides what a hard-attention transformer accepts, on strings of every length."""
