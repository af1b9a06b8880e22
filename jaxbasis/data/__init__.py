"""The validated containers that the models take."""
