"""Making models: the training loop, and its outcome."""
