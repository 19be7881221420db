import jax
import numpy as np
import pytest
from scipy import special

from lingtext.core.parallel import at_most
from lingtext.kernels import transformer
from lingtext.kernels.transformer import panels_of, tiled_zeros
from lingtext.models.encoder import Encoder
from lingtext.models.transformer import Architecture, CpuEncoder

MODERN = {"modern": True, "global_every": 2, "reach": 3, "global_base": 500.0, "local_base": 20.0}


def random_encoder(**fields):
    """Its sizes are no multiples of a tile's, and a head is wider than a tile."""
    random = np.random.default_rng(0)
    architecture = Architecture(pieces=50, positions=80, size=140, inner=70, heads=2, layers=2, epsilon=1e-5, **fields)
    weights = {
        group: {name: random.normal("scale" in name, 0.15, shape).astype(np.float32) for name, shape in shapes.items()}
        for group, shapes in architecture.shapes().items()
    }
    lengths = np.array([80, 1, 0, 64, 65, 7, *random.integers(2, 80, 14)])
    ids = np.where(np.arange(80) < lengths[:, None], random.integers(50, size=(20, 80)), -1).astype(np.int32)
    return architecture, weights, ids


@pytest.mark.slow
@pytest.mark.parametrize(
    "fields",
    [{"distances": True, "pooling": "max", "unpooled": 2}, MODERN | {"pooling": "cls", "unit_length": True}],
    ids=["mpnet", "modernbert"],
)
def test_the_kernels_equal_the_flax_module(fields):
    architecture, weights, ids = random_encoder(**fields, tuned_layers=1)
    expected = jax.jit(lambda ids: Encoder(architecture, weights)(ids))(ids)
    np.testing.assert_allclose(CpuEncoder(architecture, weights)(ids), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", ["float32", "int16", "int8"])
def test_a_vector_is_the_same_in_any_batch_and_on_any_number_of_cores(dtype):
    architecture, weights, ids = random_encoder(dtype=dtype)
    encoder = CpuEncoder(architecture, weights)
    with at_most(1):
        alone = np.vstack([encoder(row[None]) for row in ids])
    np.testing.assert_array_equal(encoder(ids), alone)
    assert encoder(ids[:0]).shape == (0, 140)


@pytest.mark.parametrize("depth", [1, 71, 1536])
@pytest.mark.parametrize("in_bytes", [False, True])
def test_integer_products_are_near_the_exact_ones_and_cannot_overflow(depth, in_bytes):
    random, inputs, out = np.random.default_rng(0), tiled_zeros(53, depth), tiled_zeros(53, 35)
    weights, bias = random.normal(size=(depth, 35)).astype(np.float32), np.linspace(-1, 1, 35, dtype=np.float32)
    weights[:, 0], weights[1:, 1] = 0, 0
    # Beside random rows: one of zeros, and rows along the columns, which give the largest sums, at extreme sizes.
    rows = [random.normal(size=(47, depth)), weights.T[:2], 1e12 * weights.T[1:3], -1e-9 * weights.T[3:5]]
    inputs[:53, :depth] = rows = np.vstack(rows)
    transformer.linear_in_integers(inputs, *transformer.integer_panels_of(weights, in_bytes), bias, out, False)
    if in_bytes:  # these are the factors that a processor with VNNI and one without must both multiply exactly
        padded = np.pad(inputs[:53, :depth], [(0, 0), (0, -depth % 4)])
        lowest, units = padded.min(axis=1, keepdims=True), np.abs(weights).max(axis=0).clip(1e-30) / 127
        factors = 255 / (padded.max(axis=1, keepdims=True) - lowest).clip(1e-30)
        rows = lowest + np.rint((padded[:, :depth] - lowest) * factors).astype(float) / factors
        weights = np.rint(weights / units).astype(float) * units
    largest = np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(weights, axis=0))
    assert (np.abs(out[:53, :35] - (rows @ weights + bias)) <= 1e-4 * largest + 1e-7).all()


@pytest.mark.parametrize(("dtype", "least", "most"), [("int16", 1e-6, 0.01), ("int8", 0.01, 0.2)])
def test_integers_round_the_vectors_only_a_little(dtype, least, most):
    architecture, weights, ids = random_encoder(**MODERN, unit_length=True)
    exact, rounded = (CpuEncoder(architecture._replace(dtype=own), weights)(ids) for own in ("float32", dtype))
    assert least < np.linalg.norm(exact - rounded, axis=1).max() < most


def test_gelu_is_as_exact_as_float32():
    values = np.concatenate([np.linspace(-12, 12, 4001), [-1e6, 1e6]]).astype(np.float32)
    inputs, out = tiled_zeros(len(values), 1), tiled_zeros(len(values), 1)
    inputs[: len(values), 0] = values
    transformer.linear(inputs, panels_of(np.ones((1, 1))), np.zeros(1, np.float32), out, True)
    np.testing.assert_allclose(out[: len(values), 0], values * special.ndtr(values.astype(float)), rtol=2e-7, atol=5e-7)
