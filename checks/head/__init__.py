"""The output layer of a language model: its scores, its loss and its decoding."""
