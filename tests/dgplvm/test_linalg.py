import re

import jax
import numpy as np
import pytest

from jaxbasis import runtime
from jaxbasis.dgplvm import linalg

pytestmark = pytest.mark.usefixtures("float64")
RANDOM = np.random.default_rng(0)
FACTORS, RIGHT = RANDOM.normal(size=(2, 7, 40, 60)), RANDOM.normal(size=(2, 7, 40, 12))


def solve_stack(factors):
    return linalg.solve(linalg.cholesky(factors @ factors.mT), RIGHT)


def test_a_stack_in_pieces_gives_numpys_solution():
    np.testing.assert_allclose(jax.jit(solve_stack)(FACTORS), np.linalg.solve(FACTORS @ FACTORS.mT, RIGHT), atol=1e-10)


def test_lapack_gets_no_stack_that_it_would_share_out_even_in_the_gradient():
    if runtime.on_accelerator():
        pytest.skip("only CPUs use LAPACK")
    text = jax.jit(jax.grad(lambda factors: solve_stack(factors).sum())).lower(FACTORS).as_text()
    shapes = re.findall(r"@lapack_.*-> \(?tensor<([\dx]+)xf64", text)
    work = [np.prod(list(map(int, shape.split("x")))) * 40 for shape in shapes]
    assert work and max(work) < 200_000


def test_the_product_has_the_gradient_of_matmul():
    left, right = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
    ours, plain = (
        jax.jit(jax.jacrev(multiply, (0, 1)))(left, right) for multiply in (linalg.multiply, jax.numpy.matmul)
    )
    jax.tree.map(np.testing.assert_allclose, ours, plain)
