"""The enumerating engine: runs every input of a finite domain."""
