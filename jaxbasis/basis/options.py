"""The choices that define a fit, apart from its data."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal, get_args

import numpy as np

from jaxbasis.data.observations import Transform
from jaxbasis.errors import InputError, format_names

NetworkPosterior = Literal["point", "gaussian"]
WeightPosterior = Literal["lognormal", "point"]


@dataclass(frozen=True)
class Options:
    """See `jaxbasis.decompose`."""

    n_bases: int | None = None
    transform: Transform = "auto"
    seed: int = 0
    network_posterior: NetworkPosterior = "point"
    weight_posterior: WeightPosterior = "lognormal"
    noise_sd: float | None = None
    max_steps: int = 5000
    tolerance: float = 5e-5

    def __post_init__(self) -> None:
        kinds = {"transform": Transform, "network_posterior": NetworkPosterior, "weight_posterior": WeightPosterior}
        for name, kind in kinds.items():
            if getattr(self, name) not in get_args(kind):
                raise InputError(f"{name} must be one of {format_names(get_args(kind))}, not {getattr(self, name)!r}.")
        for name, minimum in {"n_bases": 1, "seed": 0, "max_steps": 1}.items():
            value = getattr(self, name)
            if (name, value) != ("n_bases", None) and not (isinstance(value, Integral) and int(value) >= minimum):
                raise InputError(f"{name} must be a whole number, at least {minimum}, not {value!r}.")
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # such as a seed from np.arange, which JSON could not save
                object.__setattr__(self, name, value.item())
        if self.noise_sd is not None and not 0 < self.noise_sd < float("inf"):
            raise InputError(f"noise_sd must be positive, or None to learn it, not {self.noise_sd!r}.")
