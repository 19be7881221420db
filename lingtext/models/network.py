"""The one model: a convolution over the token blocks, then a softmax over its result and the dense blocks."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from ml_collections import ConfigDict

from lingtext.blocks import Batch, Block
from lingtext.models.layers import Linear, PooledConvolution, Scaler, Table, dropout, embedding_table

# {"tables": ..., "params": ..., "fixed": ...}, as nested dicts of arrays.
Weights = dict[str, Any]


class Network(nnx.Module):
    def __init__(
        self, config: ConfigDict, blocks: Sequence[Block], classes: int, start: Mapping[str, Any] | None = None
    ) -> None:
        """`start` is the store's `starting_values`. Leave it out where saved weights will replace these."""
        model, size, random = config.model, config.vectors.size, np.random.default_rng(config.seed)
        self.blocks = tuple(block for block in blocks if block.is_read_by(model))
        self.dropout_rate = model.dropout
        scaling = {"token": model.word_scaling, "dense": model.sentence_scaling}
        tables, scalers, widths = {}, {}, {"ids": 0, "token": 0, "dense": 0}
        for block in self.blocks:
            its_start = start[block.name] if start else None
            if block.kind == "ids":
                tables[block.name] = embedding_table(random, block.width, size, its_start and its_start["table"])
            else:
                scalers[block.name] = Scaler(block.width, scaling[block.kind], its_start)
            widths[block.kind] += size if block.kind == "ids" else block.width
        self.tables, self.scalers = nnx.Dict(tables), nnx.Dict(scalers)

        per_token = widths["ids"] + widths["token"]
        self.convolution = PooledConvolution(random, per_token, model.widths, model.filters) if per_token else None
        pooled = len(model.widths) * model.filters if per_token else 0
        self.output = Linear(random, pooled + widths["dense"], classes)

    def table_ids(self, batch: Batch) -> dict[str, Array]:
        """For each table, the rows [rows, length] that the batch reads. Padding points past the table's end."""
        ids = {}
        for name, table in self.tables.items():
            in_text = jnp.arange(batch.blocks[name].shape[1]) < batch.lengths[:, None]
            ids[name] = jnp.where(in_text, batch.blocks[name], table.shape[0])
        return ids

    def look_up(self, ids: dict[str, Array]) -> dict[str, Array]:
        """[rows, length, size] from each table, with zeros for padding."""
        return {name: jnp.take(self.tables[name][...], ids[name], axis=0, mode="fill", fill_value=0) for name in ids}

    def __call__(self, batch: Batch, vectors: dict[str, Array] | None = None, keys: Array | None = None) -> Array:
        """Logits [rows, classes].

        Training passes in `vectors` from `look_up`, to differentiate by them and not by whole tables,
        and `keys` [rows] for dropout.
        """
        vectors = self.look_up(self.table_ids(batch)) if vectors is None else vectors
        scaled = {
            kind: [self.scalers[b.name](batch.blocks[b.name]) for b in self.blocks if b.kind == kind]
            for kind in ("token", "dense")
        }
        features = scaled["dense"]
        if self.convolution is not None:
            learned = [vectors[block.name] for block in self.blocks if block.kind == "ids"]
            none = (learned + scaled["token"])[0][..., :0]
            p, q = (jnp.concatenate([none, *parts], axis=-1) for parts in (learned, scaled["token"]))
            features = [dropout(self.convolution(p, q, batch.lengths), self.dropout_rate, keys), *features]
        return self.output(jnp.concatenate(features, axis=-1))


def split(network: Network) -> tuple[nnx.GraphDef, Weights]:
    """The structure, and the weights as plain dicts, which jit, Optax and Orbax all take as they are."""
    structure, tables, params, fixed = nnx.split(network, Table, nnx.Param, ...)
    plain_tables = nnx.to_pure_dict(tables).get("tables", {})
    return structure, {"tables": plain_tables, "params": nnx.to_pure_dict(params), "fixed": nnx.to_pure_dict(fixed)}


def merge(structure: nnx.GraphDef, weights: Weights) -> Network:
    return nnx.merge(structure, {"tables": weights["tables"]}, weights["params"], weights["fixed"])
