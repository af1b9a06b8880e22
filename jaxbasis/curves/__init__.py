"""Each gene's own curve, with its subjects, covariates and noise. Start at `model.py`."""
