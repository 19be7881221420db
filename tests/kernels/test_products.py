import numpy as np
import pytest
from scipy import sparse

from lingtext.heads.linear import product


@pytest.mark.parametrize("outputs", [1, 3, 4, 6, 15, 16, 17, 40])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_a_product_equals_numpys(outputs, form):
    random = np.random.default_rng(outputs)
    values = (random.normal(size=(9, 30)) * (random.random((9, 30)) < 0.3)).astype(np.float32)
    values[4] = 0
    kernel = (random.normal(size=(30, outputs)) * (random.random((30, outputs)) < 0.5)).astype(np.float32)
    for given in (values, sparse.csr_array(values), sparse.csr_array(values, dtype=np.float64)):
        found = product(given, form(kernel))
        assert isinstance(found, np.ndarray)
        np.testing.assert_allclose(found, values @ kernel, atol=1e-5)
