"""What a model should compute: a domain of inputs, and a reference."""
