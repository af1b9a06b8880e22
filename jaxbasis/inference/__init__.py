"""Inference for any NumPyro function. Nothing here imports or names a model."""
