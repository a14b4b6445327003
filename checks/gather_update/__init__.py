"""Holds a gather-update layer to updateBelief, over every belief and every wiring."""
