import jax
import numpy as np
import pytest
from scipy.integrate import trapezoid

from jaxbasis.dgplvm.hilbert import HilbertBasis
from jaxbasis.dgplvm.kernels import KERNELS, Kernel

pytestmark = [pytest.mark.usefixtures("float64"), pytest.mark.parametrize("name", KERNELS)]
LENGTH, LAGS = 0.7, np.array([-1.9, -0.3, 0.05, 0.8])
FREQUENCIES = np.geomspace(1e-6, 1e7, 20_001)


def test_the_blocks_are_the_kernels_derivatives(name):
    def k(a, b):
        return KERNELS[name].blocks(a - b, LENGTH)[0, 0]

    def by_autodiff(a):
        return [[k(a, 0.0), jax.grad(k, 1)(a, 0.0)], [jax.grad(k)(a, 0.0), jax.grad(jax.grad(k), 1)(a, 0.0)]]

    np.testing.assert_allclose(KERNELS[name].blocks(LAGS, LENGTH), jax.jit(jax.vmap(by_autodiff))(LAGS), atol=1e-12)


def test_values_and_gradients_at_coincident_points(name):
    curvature = {"se": 1, "matern32": 3, "matern52": 5 / 3}[name] / LENGTH**2
    blocks = jax.jit(KERNELS[name].blocks)
    by_lag, by_length = jax.jit(jax.jacrev(blocks, (0, 1)))(0.0, LENGTH)
    np.testing.assert_allclose(blocks(0.0, LENGTH), np.diag([1, curvature]))
    np.testing.assert_allclose(by_lag, [[0, curvature], [-curvature, 0]])
    np.testing.assert_allclose(by_length, np.diag([0, -2 * curvature / LENGTH]))


def test_the_spectral_density_transforms_back_to_the_kernel(name):
    density = np.exp(KERNELS[name].log_spectral_density(FREQUENCIES, LENGTH))
    transformed = trapezoid(density * np.cos(FREQUENCIES * LAGS[:, None]), FREQUENCIES) / np.pi
    np.testing.assert_allclose(transformed, KERNELS[name].blocks(LAGS, LENGTH)[0, 0], atol=1e-5)


def test_the_basis_and_what_it_cuts_off_add_up_to_the_kernel(name):
    kernel, length, basis = KERNELS[name], np.array([LENGTH]), HilbertBasis.on_interval(-8.0, 8.0, 400)
    weight_sd, cut_off = jax.jit(
        lambda: (basis.compute_weight_sd(kernel, length), kernel.compute_variance_above(basis.cutoff, length))
    )()
    features = basis.evaluate(np.array([0.0, *LAGS[[0, 1, 3]]])) * np.asarray(weight_sd)[:, 0]
    covariance = np.einsum("aim,bm->abi", features, features[:, 0])
    covariance[..., 0] += np.diag(np.asarray(cut_off)[:, 0])
    np.testing.assert_allclose(
        covariance, kernel.blocks(np.array([0.0, *LAGS[[0, 1, 3]]]), LENGTH), atol=0.003 * covariance.max()
    )


class Stretched(Kernel):
    def __init__(self, name, stretch):
        self.name, self.stretch = name, stretch

    def evaluate(self, lag):
        return KERNELS[self.name].derivatives(lag / self.stretch)[0]


def test_k_alone_gives_the_rest_and_a_compiled_program_sees_its_parameter(name):
    frequencies = np.array([0.0, 0.7, 2.3])
    compute = jax.jit(
        lambda kernel, length: (kernel.blocks(LAGS, length), kernel.log_spectral_density(frequencies, length))
    )
    for stretch in (1.0, 1.5):
        actual, expected = compute(Stretched(name, stretch), LENGTH), compute(KERNELS[name], stretch * LENGTH)
        np.testing.assert_allclose(actual[0], expected[0], atol=1e-10)
        np.testing.assert_allclose(actual[1], expected[1], atol=0.04)
