"""What every subject shares: the result type, errors, limits, files and progress."""
