"""`jb.load`: open a saved result of either model."""

from pkgutil import resolve_name
from typing import Any

from jaxbasis import storage
from jaxbasis.errors import InputError
from jaxbasis.io.text import FilePath

# Named, not imported, so that opening one model's result does not load the other model.
RESULTS = {
    "decomposition": "jaxbasis.basis.result:Decomposition",
    "latent_time": "jaxbasis.dgplvm.result:LatentTimePosterior",
}


def load(path: FilePath) -> Any:
    """Open the `Decomposition` or `LatentTimePosterior` that `save` wrote to `path`. No code in the file is run.

    Raises:
        InputError: If the file is missing, damaged, locked, or of a later format.
    """
    stored = storage.read(path)
    if stored.kind not in RESULTS:
        raise InputError(f"{path} holds a result of the unknown kind {stored.kind!r}; upgrade jaxbasis to open it.")
    return resolve_name(RESULTS[stored.kind]).from_stored(stored)
