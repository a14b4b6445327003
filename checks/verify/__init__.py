"""`verify`: chooses an engine for a model and its task, and reports what it found."""
