"""What users point at: checkpoints, pickles, hub folders and their own code."""
