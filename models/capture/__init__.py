"""The one front end that turns a module into a graph. `capture.py` says what it establishes."""
