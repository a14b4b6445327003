"""The one front end to `torch.export`."""
