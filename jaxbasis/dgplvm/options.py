"""The choices that a fit takes, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real

import numpy as np
from numpyro.distributions import Distribution

from jaxbasis import runtime
from jaxbasis.dgplvm.kernels import KERNELS, Kernel
from jaxbasis.dgplvm.paper import paper_model
from jaxbasis.dgplvm.robust import robust_model
from jaxbasis.dgplvm.tree import MAX_BRANCHES
from jaxbasis.errors import InputError
from jaxbasis.inference.density import Model

MODELS: dict[str, Model] = {"robust": robust_model, "paper": paper_model}
CHOICES = {
    "transform": ("auto", "log", "none"),
    "method": ("auto", "nuts", "approximate"),
    "solver": ("auto", "dense", "spectral", "reference"),
    "precision": ("auto", "float64", "float32"),
}
MINIMUMS = {"seed": 0, "chains": 1, "draws": 10, "max_draws": 10, "max_genes": 1}


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `jaxbasis.infer_time`."""

    model: str | Model = "robust"
    kernel: str | Kernel = "se"
    priors: Mapping[str, Distribution] = field(default_factory=dict)
    seed: int = 0
    transform: str = "auto"
    genes: Sequence[str] | None = None
    max_genes: int | None = None
    branches: int | str = "auto"
    bounds: tuple[float, float] | None = None
    period: float | None = None
    scaled: bool = True
    varying: bool = True
    correlated: bool = True
    latent: bool = True
    method: str = "auto"
    solver: str = "auto"
    precision: str = "auto"
    chains: int = 4
    draws: int | None = None
    max_draws: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"There is no {name} {getattr(self, name)!r}; choose one of {', '.join(choices)}.")
        if not callable(self.model) and self.model not in tuple(MODELS):
            raise InputError(f"There is no model {self.model!r}; choose one of {', '.join(MODELS)}, or a function.")
        if not isinstance(self.kernel, Kernel) and self.kernel not in tuple(KERNELS):
            raise InputError(f"There is no kernel {self.kernel!r}; choose one of {', '.join(KERNELS)}, or a Kernel().")
        for name, minimum in MINIMUMS.items():
            value = getattr(self, name)
            is_default = value is None and getattr(Options, name) is None
            if not is_default and not (isinstance(value, Integral) and int(value) >= minimum):
                raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
        self._check_time_range()
        self._check_combinations()

    def _check_time_range(self) -> None:
        if self.period is not None and not (isinstance(self.period, Real) and 0 < self.period < np.inf):
            raise InputError(f"period must be a positive number, not {self.period!r}.")
        is_pair = np.shape(self.bounds or ()) == (2,) and all(isinstance(end, Real) for end in self.bounds or ())
        if self.bounds is not None and not (is_pair and self.bounds[0] < self.bounds[1]):
            raise InputError(f"bounds must be (earliest, latest), not {self.bounds!r}; an open end may be infinite.")
        if self.bounds is not None and self.period is not None:
            raise InputError("Time cannot be both bounded and periodic; give bounds or period.")

    def _check_combinations(self) -> None:
        if self.branches not in ("auto", *range(1, MAX_BRANCHES + 1)) or isinstance(self.branches, bool):
            raise InputError(f"branches must be 'auto' or a number from 1 to {MAX_BRANCHES}, not {self.branches!r}.")
        if self.period and self.branches not in ("auto", 1):
            raise InputError("A circle has one branch; give period or branches.")
        samples_times = self.solver in ("dense", "reference")
        if samples_times and (self.bounds or self.period or self.method == "approximate"):
            raise InputError("bounds, period and the approximate fit need solver='spectral'; leave solver out.")

    @property
    def dtype(self) -> str:
        native = "float32" if runtime.devices()[0].platform == "tpu" else "float64"
        return native if self.precision == "auto" else self.precision

    @property
    def kernel_object(self) -> Kernel:
        return self.kernel if isinstance(self.kernel, Kernel) else KERNELS[self.kernel]

    @property
    def model_function(self) -> Model:
        return self.model if callable(self.model) else MODELS[self.model]

    @property
    def model_name(self) -> str:
        function = self.model_function
        names = [name for name, built_in in MODELS.items() if built_in is function]
        return names[0] if names else f"{getattr(function, '__name__', type(function).__name__)} (forked)"

    @property
    def time_bounds(self) -> np.ndarray:
        return np.array(self.bounds or (-np.inf, np.inf), dtype=float)
