"""The network of every Flax head: a convolution over the token blocks, then layers that the other blocks join."""

import functools
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from lingtext.core.blocks import Bag, Batch, Block, Weights, entries_of
from lingtext.core.settings import Settings
from lingtext.core.storage import State
from lingtext.models.encoder import Architecture, Encoder
from lingtext.models.forms import look_up, multiply_bag
from lingtext.models.layers import Embedding, Linear, PooledConvolution, Scaler, Training, dropout, random_table


class Network(nnx.Module):
    def __init__(
        self,
        settings: Settings,
        blocks: Sequence[Block],
        sizes: Sequence[int],
        hidden_dropout: bool,
        scalings: Mapping[str, Mapping[str, np.ndarray]],
        pretrained: State,
    ) -> None:
        """Builds a network whose layers have these `sizes`. With `hidden_dropout`, dropout follows all but the last.

        `scalings` has the `shift` and the `scale` of each block of values. `pretrained` has, by block, any word
        vectors or encoder's weights to start from.
        """
        model, size, random = settings.model, settings.vectors.size, np.random.default_rng(settings.seed)
        self.blocks = tuple(blocks)
        self.has_dropout = (model.dropout > 0, hidden_dropout)
        per_token = sum(size if b.kind == "ids" else b.width for b in blocks if b.kind in ("ids", "token"))
        pooled = len(model.widths) * model.filters if per_token else 0

        entries, inputs, bags = entries_of(blocks, model, len(sizes)), [pooled, *sizes[:-1]], [0] * len(sizes)
        widths = {block.name: block.width for block in blocks}
        for name, layer, provided in entries:
            inputs[layer] += provided
            bags[layer] += 0 if provided else widths[name]
        self.entries = tuple(entries)

        tables, scalers, encoders = {}, {}, {}
        for block in blocks:
            if block.kind != "ids":
                is_fresh_and_unscaled = model.sparse_scaling == "none" and not settings.start_from
                scalers[block.name] = Scaler(block, scalings.get(block.name, {}), is_fresh_and_unscaled)
            if block.kind == "pieces":
                encoders[block.name] = Encoder(Architecture.of(block.architecture), pretrained[block.name])
            if block.kind in ("ids", "sparse"):
                columns, limit = size, 0.1
                for _, layer, embedding in (entry for entry in entries if entry.name == block.name):
                    # A table whose rows are added straight to a layer starts as Glorot's, or at 0 in the output layer.
                    glorot = np.sqrt(6 / (inputs[layer] + bags[layer] + sizes[layer])) * (layer < len(sizes) - 1)
                    columns, limit = (embedding, limit) if embedding else (sizes[layer], glorot)
                tables[block.name] = random_table(random, block.width, columns, limit, pretrained.get(block.name))
        self.tables, self.scalers, self.encoders = nnx.Dict(tables), nnx.Dict(scalers), nnx.Dict(encoders)

        filters = model.widths, model.filters, model.initial_filter_scale
        self.convolution = PooledConvolution(random, per_token, *filters) if per_token else None
        self.layers = nnx.Dict({f"layer{i}": Linear(random, inputs[i], sizes[i]) for i in range(len(sizes))})

    def kernel_rows(self) -> dict[str, list[str]]:
        """Returns, by layer, the block that each row of its kernel reads, or "" for a unit of the previous layer."""
        found = {}
        for number in range(len(self.layers)):
            if (kernel := self.layers[f"layer{number}"].kernel) is not None:
                joining = [name for name, layer, size in self.entries if layer == number for _ in range(size)]
                found[f"layer{number}"] = [""] * (kernel.shape[0] - len(joining)) + joining
        return found

    def reads(self, batch: Batch) -> dict[str, Bag]:
        """Returns the rows of each table that the batch reads, as a bag whose padding points past the table's end.

        A bag sums the rows that have the same owner. That is the text in a sparse block, and the token in one of ids.
        """
        reads = {}
        for name, table in self.tables.items():
            block = batch.blocks[name]
            if isinstance(block, Bag):
                ids = jnp.where(block.owners < len(batch.rows), block.ids, table.shape[0])
                reads[name] = Bag(ids, self.scalers[name](block), block.owners)
            else:
                ids = jnp.where(jnp.arange(block.shape[1]) < batch.lengths[:, None], block, table.shape[0]).ravel()
                reads[name] = Bag(ids, jnp.ones(len(ids)), jnp.arange(len(ids)))
        return reads

    def look_up(self, batch: Batch) -> dict[str, Array]:
        """Returns the vectors of each block of ids, [rows, length, size], and each sparse block times its table."""
        vectors = {}
        for name, reads in self.reads(batch).items():
            table, block = self.tables[name][...], batch.blocks[name]
            if isinstance(block, Bag):
                vectors[name] = multiply_bag(reads, table, len(batch.rows))
            else:
                vectors[name] = look_up(reads, table).reshape(*block.shape, table.shape[1])
        return vectors

    def __call__(
        self, batch: Batch, vectors: dict[str, Array] | None = None, training: Training | None = None
    ) -> Array:
        """Returns the raw outputs, [rows, outputs].

        Training passes in `vectors` from `look_up`, to take gradients for them alone and not for whole tables.
        """
        vectors = self.look_up(batch) if vectors is None else vectors
        dtype = training.dtype if training else jnp.float32
        values = self._pooled(batch, vectors, dtype)
        for number in range(len(self.layers)):
            values = jax.nn.relu(values) if number else values
            if training and self.has_dropout[min(number, 1)]:
                values = dropout(values, training, number)
            inputs, sums = [values], list[Array]()
            for name, layer, size in self.entries:
                if layer == number:
                    (inputs if size else sums).append(self._per_text(name, batch, vectors, training))
            values = self.layers[f"layer{number}"](jnp.concatenate(inputs, axis=-1), dtype)
            values = functools.reduce(jnp.add, sums, values)
        return values

    def _pooled(self, batch: Batch, vectors: dict[str, Array], dtype: DTypeLike) -> Array:
        """Returns the pooled convolution of the token blocks, [rows, widths * filters], or [rows, 0] without any."""
        if self.convolution is None:
            return jnp.zeros((len(batch.rows), 0))
        learned = [vectors[block.name] for block in self.blocks if block.kind == "ids"]
        fixed = [self.scalers[block.name](batch.blocks[block.name]) for block in self.blocks if block.kind == "token"]
        none = (learned + fixed)[0][..., :0]
        p, q = (jnp.concatenate([none, *parts], axis=-1) for parts in (learned, fixed))
        return self.convolution(p, q, batch.lengths, dtype)

    def _per_text(self, name: str, batch: Batch, vectors: dict[str, Array], training: Training | None) -> Array:
        """Returns a block's scaled values, after its encoder or multiplied by its table if it has one."""
        if name in self.tables:
            return vectors[name]
        block = self.encoders[name](batch.blocks[name], training) if name in self.encoders else batch.blocks[name]
        return self.scalers[name](block)


def split(network: Network) -> tuple[nnx.GraphDef, Weights]:
    """Separates a network into its static structure and its weights."""
    structure, tables, params, fixed = nnx.split(network, Embedding, nnx.Param, ...)
    plain_tables = nnx.to_pure_dict(tables).get("tables", {})
    return structure, {"tables": plain_tables, "params": nnx.to_pure_dict(params), "fixed": nnx.to_pure_dict(fixed)}


def merge(structure: nnx.GraphDef, weights: Weights) -> Network:
    return nnx.merge(structure, {"tables": weights["tables"]}, weights["params"], weights["fixed"])
