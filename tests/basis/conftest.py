from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb


@pytest.fixture(scope="session")
def bumps():
    """Data from the model itself, with three known bases. Tests share its shape, and so its compiled program."""
    rng = np.random.default_rng(0)
    times = np.linspace(0, 48, 20)

    def bases(at):
        return np.exp(-0.5 * ((np.asarray(at) - np.array([[8], [24], [40]])) / 7) ** 2)

    weights = rng.exponential(size=(400, 3))
    clean = weights @ bases(times)
    table = pd.DataFrame(clean + 0.1 * rng.normal(size=clean.shape), [f"g{i}" for i in range(400)], times)
    return SimpleNamespace(table=table, clean=clean, times=times, bases=bases, weights=weights)


@pytest.fixture(scope="session")
def bumps_fit(bumps):
    return jb.decompose(bumps.table, n_bases=3, transform="none")
