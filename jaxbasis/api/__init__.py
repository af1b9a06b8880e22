"""The entry points, which take whatever users hold and hand validated data to the models."""
