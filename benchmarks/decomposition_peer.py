"""Time scdecipher, the authors' package, on one table. Runs in scdecipher's own environment; prints one JSON line."""

import json
import sys
import time

import numpy as np
from decipher.tools._basis_decomposition.inference import InferenceMode
from decipher.tools._basis_decomposition.run import compute_basis_decomposition

values, n_bases = np.load(sys.argv[1]), int(sys.argv[2])
start = time.perf_counter()
_, _, _, samples, _, losses = compute_basis_decomposition(
    values[None], InferenceMode.GAUSSIAN_BETA_ONLY, n_basis=n_bases, lr=0.005
)
seconds = time.perf_counter() - start
fitted = samples["_RETURN"]["mean"].detach().numpy().reshape(values.shape)
print(json.dumps({"warm_s": seconds, "steps": len(losses), "rmse": float(np.sqrt(np.mean((fitted - values) ** 2)))}))
