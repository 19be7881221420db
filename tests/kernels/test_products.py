import numpy as np
import pytest
from scipy import sparse

from lingtext.kernels.products import larger_weights, log_counts, scale_columns
from lingtext.models.linear import product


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


def test_a_kernel_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="dimension"):
        product(sparse.eye_array(9, dtype=np.float32, format="csr"), np.ones((8, 20), np.float32))


@pytest.mark.parametrize("width", [1, 16, 37])
def test_the_passes_over_a_table_are_numpys(width):
    random = np.random.default_rng(0)
    table, factors = random.random((50, width), np.float32), random.random(width, np.float32)
    table[::3], table[table < 0.5] = 0, 0
    scale_columns(scaled := table.copy(), factors)
    log_counts(logs := table.copy(), factors)
    np.testing.assert_array_equal(scaled, table * factors)
    np.testing.assert_allclose(logs, np.log1p(table * factors), atol=2e-7)


def test_the_larger_weights_are_those_that_numpy_finds():
    table = np.random.default_rng(0).normal(size=(50, 16)).astype(np.float32) ** 5 * np.arange(16, dtype=np.float32)
    values, rows, columns = larger_weights(table, 0.25)
    np.testing.assert_array_equal((rows, columns), np.nonzero(np.abs(table) > 0.25 * np.abs(table).max(axis=0)))
    np.testing.assert_array_equal(values, table[rows, columns])
