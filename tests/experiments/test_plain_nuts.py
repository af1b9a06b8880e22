import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

import jaxbasis as jb
from experiments.trials import plain_nuts
from jaxbasis.dgplvm import dense
from jaxbasis.dgplvm.inputs import Parameters
from jaxbasis.dgplvm.kernels import KERNELS


def test_plain_model_has_the_covariance_of_the_dense_solver():
    trial = jb.simulate_scenario("se", n_cells=4, n_genes=2)
    data = trial.values.to_numpy(), trial.velocity.to_numpy(), trial.time.to_numpy(), trial.time_sd
    genes, mixing = trial.parameters, np.array([[1.0, 0.0], [0.6, 0.8]])
    fixed_sites = {name: column.to_numpy() for name, column in genes.items()} | {"mixing": mixing, "shift": np.zeros(4)}

    def compute_curves(white):
        sites = handlers.trace(handlers.condition(handlers.seed(plain_nuts.model, 0), fixed_sites | {"white": white}))
        means = [site["fn"].loc for name, site in sites.get_trace(*data).items() if name.endswith("outputs")]
        return jnp.stack(means, axis=1).ravel()

    jacobian = jax.jit(jax.jacfwd(compute_curves))(np.zeros((2, 8))).reshape(16, 16)
    signal_sd = genes[["signal_sd", "derivative_signal_sd"]].to_numpy().T
    parameters = Parameters(KERNELS["se"], fixed_sites["length_scale"], signal_sd, None, None, mixing)
    np.testing.assert_allclose(
        jacobian @ jacobian.T, dense.compute_covariance(parameters, data[2], data[2])[0], atol=1e-3
    )
