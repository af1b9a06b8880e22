import pytest

from jaxbasis.inference.execution import use_precision


@pytest.fixture
def float64():
    with use_precision():
        yield
