"""Gene expression over time: basis decomposition and latent time by derivative Gaussian processes."""

import lazy_loader

# The public names are listed in __init__.pyi and imported on first use, so that `jaxbasis --help` loads no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
