"""Renderings of a result: terminal text, JSON and pytest failures."""
