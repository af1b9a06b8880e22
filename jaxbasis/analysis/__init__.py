"""Functions of a finished decomposition."""
