"""Making models: the training loop, and `train`."""
