"""The functions that sweeps call. They are separate from the scripts, so that editing a figure invalidates no trial."""
