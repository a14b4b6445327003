"""Holds any torch module to a task, by bounding its captured graph on boxes of inputs."""
