"""The stock encoder of Experiment 1, and its training."""
