"""A transformer encoder's architecture, and its forward pass on the CPU, which needs no JAX and pads no text."""

from __future__ import annotations

import dataclasses
import json
from typing import NamedTuple

import numpy as np

from lingtext.core.parallel import cores, in_parallel
from lingtext.core.storage import State
from lingtext.kernels import transformer
from lingtext.kernels.lanes import LANES
from lingtext.kernels.transformer import integer_panels_of, panels_of, tiled_zeros

# A thread takes about this many pieces through all the layers. Fewer would wait for the weights to come from memory.
_PIECES_AT_A_TIME = 384


class Architecture(NamedTuple):
    """The sizes and the variant of an encoder. The defaults describe BERT."""

    pieces: int  # the size of the vocabulary
    positions: int
    size: int
    inner: int  # the size of the feed-forward layers
    heads: int
    layers: int
    epsilon: float
    tuned_layers: int = 0  # how many of the top layers are fine-tuned; the others and the embeddings are frozen
    dropout: float = 0.0
    dtype: str = "float32"  # what the factors in the linear layers are rounded to; JAX takes integers for float32
    distances: bool = False  # as in MPNet, attention has a learned bias for each distance between two pieces
    # As in ModernBERT: positions are rotary, the feed-forward layers are gated, and residuals bypass the layer norms.
    modern: bool = False
    global_every: int = 1  # the layers in between are local: they attend only to pieces within `reach`
    reach: int = 0
    global_base: float = 0.0  # of the rotary wavelengths
    local_base: float = 0.0
    pooling: str = "mean"  # or "cls" or "max"
    unpooled: int = 0  # how many pieces at the start, those of a prompt, the pooling leaves out
    unit_length: bool = False

    @classmethod
    def of(cls, text: str) -> Architecture:
        return cls(**json.loads(text))

    def shapes(self) -> dict[str, dict[str, tuple[int, ...]]]:
        """Returns the shapes of the weights. Each array under "layers" stacks all the layers, lowest first."""
        size, norm = self.size, {"scale": (self.size,), "shift": (self.size,)}
        kernels = {"qkv": (size, 3 * size), "mix": (size, size), "up": (size, self.inner), "down": (self.inner, size)}
        embeddings = {"pieces": (self.pieces, size), **norm}
        if self.modern:
            kernels["gate"] = kernels["up"]
        else:
            embeddings["positions"] = (self.positions, size)
        if self.distances:
            embeddings["distances"] = (self.heads, 2 * self.positions - 1)
        layer = kernels | {f"{name}_bias": shape[1:] for name, shape in kernels.items()}
        layer |= {f"{after}_{name}": shape for after in ("mix", "down") for name, shape in norm.items()}
        return {"embeddings": embeddings, "layers": {name: (self.layers, *shape) for name, shape in layer.items()}}

    def rotations(self, length: int) -> np.ndarray:
        """Returns the rotary embeddings, float32 [global or local, cosine or sine, length, head size / 2]."""
        half = self.size // self.heads // 2
        frequencies = np.array([[self.global_base], [self.local_base]]) ** (-np.arange(half) / half)
        angles = np.arange(length)[:, None] * frequencies[:, None]
        return np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Usage:
    """The tool for a `usage` need: what an encoder's sentence-transformers files say about its input and output."""

    pooling: str = "mean"
    pools_prompt: bool = True
    unit_length: bool = False
    lowercase: bool = False
    prompts: dict[str, str] = dataclasses.field(default_factory=dict)  # by name
    default_prompt: str = ""


class CpuEncoder:
    """Computes what `lingtext.models.encoder.Encoder` does, in floats or integers, with the kernels on all cores."""

    def __init__(self, architecture: Architecture, weights: State) -> None:
        self._architecture, self._embeddings = architecture, weights["embeddings"]
        stacks, in_integers = weights["layers"].items(), architecture.dtype in ("int16", "int8")
        self._linear = transformer.linear_in_integers if in_integers else transformer.linear

        def packed(matrix: np.ndarray) -> tuple:
            return integer_panels_of(matrix, architecture.dtype == "int8") if in_integers else (panels_of(matrix),)

        self._layers: list[State] = [
            {name: packed(stack[layer]) if stack.ndim == 3 else stack[layer] for name, stack in stacks}
            for layer in range(architecture.layers)
        ]

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        """Maps int32 piece ids [texts, length], padded with -1, to float32 vectors [texts, size]."""
        ends = (ids >= 0).sum(axis=1).cumsum()
        if not len(ids) or not ends[-1]:
            return np.zeros((len(ids), self._architecture.size), np.float32)
        # Every thread gets the same number of parts, and the parts have about the same number of pieces.
        parts = cores() * -(-ends[-1] // (cores() * _PIECES_AT_A_TIME))
        cuts = np.flatnonzero(np.diff((ends - 1).clip(0) * parts // ends[-1])) + 1
        return np.concatenate(list(in_parallel(self._vectors, np.split(ids, cuts))))

    def _vectors(self, ids: np.ndarray) -> np.ndarray:
        architecture = self._architecture
        vectors = np.zeros((len(ids), architecture.size), np.float32)
        by_text = np.split(self.states(ids), (ids >= 0).sum(axis=1).cumsum()[:-1])
        for vector, states in zip(vectors, by_text, strict=True):
            if len(pooled := states[architecture.unpooled :][: 1 if architecture.pooling == "cls" else None]):
                vector[:] = pooled.max(axis=0) if architecture.pooling == "max" else pooled.mean(axis=0)
        if architecture.unit_length:
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return vectors

    def states(self, ids: np.ndarray) -> np.ndarray:
        """Returns the last hidden states of the texts' pieces, end to end, [pieces, size]."""
        architecture, embeddings, size = self._architecture, self._embeddings, self._architecture.size
        positions, lengths = np.nonzero(ids >= 0)[1].copy(), (ids >= 0).sum(axis=1)
        count, offsets, longest = len(positions), np.concatenate([[0], lengths.cumsum()]), lengths.max()
        values, residual, change, attended = (tiled_zeros(count, size) for _ in range(4))
        qkv, inner = tiled_zeros(count, 3 * size), tiled_zeros(count, architecture.inner)
        gates = tiled_zeros(count * architecture.modern, architecture.inner)
        rotations = architecture.rotations(longest) if architecture.modern else None

        distances = np.arange(1 - longest, longest + LANES).clip(max=longest - 1)
        biases = np.zeros((architecture.heads, len(distances)), np.float32)
        if architecture.distances:
            biases += embeddings["distances"][:, distances + architecture.positions - 1]
        local_biases = np.where(np.abs(distances) > architecture.reach, transformer.MASKED, biases)

        def linear(name: str, inputs: np.ndarray, out: np.ndarray) -> None:
            self._linear(inputs, *weights[name], weights[f"{name}_bias"], out, name == "up")

        def add_and_normalise(scale: np.ndarray, shift: np.ndarray) -> None:
            transformer.add_and_normalise(residual, change, scale, shift, architecture.epsilon, values)
            if architecture.modern:
                residual[:] = change

        change[:count, :size] = embeddings["pieces"][ids[ids >= 0]]
        if not architecture.modern:
            residual[:count, :size] = embeddings["positions"][positions]
        add_and_normalise(embeddings["scale"], embeddings["shift"])
        residual = values.copy() if architecture.modern else values

        for number, weights in enumerate(self._layers):
            is_local = number % architecture.global_every > 0
            linear("qkv", values, qkv)
            if rotations is not None:
                transformer.rotate(qkv, size, positions, *rotations[int(is_local)])
            transformer.attend(qkv, size, offsets, local_biases if is_local else biases, attended)
            linear("mix", attended, change)
            add_and_normalise(weights["mix_scale"], weights["mix_shift"])
            linear("up", values, inner)
            if architecture.modern:
                linear("gate", values, gates)
                inner *= gates
            linear("down", inner, change)
            add_and_normalise(weights["down_scale"], weights["down_shift"])
        return values[:count, :size]
