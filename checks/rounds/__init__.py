"""The composing engine: cuts a model at its messages, bounds each step, and adds the errors up."""
