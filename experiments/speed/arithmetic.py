"""How near lingCNN's kernels come to the machine's arithmetic limit, on one core, with real tweets and random weights.

Only useful operations are counted, and not those on padding. A multiply-add counts as two.
"""

import itertools
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numba
import numpy as np

from experiments.common import print_table
from experiments.speed.timing import in_turn
from lingtext.core.parallel import at_most, cores, in_parallel
from lingtext.data.sources import Source
from lingtext.kernels import transformer
from lingtext.kernels.pooling import ConvolutionIntoLayer, Tokens
from lingtext.kernels.skipgram import Round, Skipgram
from lingtext.kernels.tiles import multiply
from lingtext.text.corpus import Corpus
from lingtext.text.tokenizers import TweetTokenizer

# The shapes of the `semeval` config.
_SIZE, _WORD_FEATURES, _WIDTHS, _FILTERS = 60, 17, (1, 2, 3), 200
_IN_CONTEXT = 4  # the word features that do not follow from the word
_TARGETS = 6  # of a skip-gram pair: its word and five negatives

# A call to time, and the number of operations in it.
Work = tuple[Callable[[], object], float]


def arithmetic_limit(rounds: int) -> float:
    """Returns the operations a second of the product's inner loop on all cores, with its data in the L1 cache."""

    def repeat(_: int) -> None:
        inputs, out = transformer.tiled_zeros(24, 192), transformer.tiled_zeros(24, 32)
        _repeat_product(inputs, transformer.panels_of(np.ones((192, 32))), out, 100_000)

    seconds = in_turn({"all": lambda _: list(in_parallel(repeat, range(cores())))}, rounds)["all"]
    return cores() * 100_000 * 2 * 24 * 192 * 32 / min(seconds)


@numba.njit(nogil=True)
def _repeat_product(inputs: np.ndarray, panels: np.ndarray, out: np.ndarray, times: int) -> None:
    for _ in range(times):
        multiply(inputs, 0, 24, panels, 192, 2, out)


def _convolution(corpus: Corpus, random: np.random.Generator) -> Work:
    lengths = corpus.lengths[:20_000]  # one shard, in which each distinct word is multiplied once
    ids, size = corpus.ids[: lengths.sum()], _SIZE + _WORD_FEATURES - _IN_CONTEXT
    table, features = random.random((len(corpus.types), size), np.float32), random.random((len(ids), _IN_CONTEXT))
    tokens = Tokens(lengths, features.astype(np.float32), table, ids)
    kernels = [random.random((width, size + _IN_CONTEXT, _FILTERS), np.float32) for width in _WIDTHS]
    layer = random.random((len(_WIDTHS) * _FILTERS, 3), np.float32)
    for_each_tap = 2 * size * len(np.unique(ids)) + (2 * _IN_CONTEXT + 1) * len(ids)
    convolve = ConvolutionIntoLayer(kernels, layer[:, 0], layer)
    return lambda: convolve(tokens), sum(_WIDTHS) * _FILTERS * for_each_tap


def _skipgram(corpus: Corpus, _: np.random.Generator) -> Work:
    pairs = []

    class Counting(Skipgram):
        def _train_round(self, drawn: Round, rate: np.float32, number: int) -> None:
            pairs.append(int((drawn.windows[:, 2] - drawn.windows[:, 0] - 1).sum()))

    list(Counting(corpus.ids, corpus.offsets, _SIZE, 5).train(1))
    model = Skipgram(corpus.ids, corpus.offsets, _SIZE, 5)
    return lambda: list(model.train(1)), sum(pairs) * _TARGETS * 3 * 2 * _SIZE  # a score and two gradients each


def run(_: Path, rounds: int) -> None:
    corpus = TweetTokenizer()(list(itertools.islice(Source("sentiment140:train").texts(), 100_000)))
    limit = arithmetic_limit(rounds) / cores()

    def row(name: str, call: Callable[[], object], operations: float) -> list[str | float]:
        with at_most(1):
            speed = operations / median(in_turn({name: lambda _: call()}, rounds)[name])
        return [name, speed / 1e9, f"{speed / limit:.0%}"]

    works = {"convolution and pooling": _convolution, "skip-gram": _skipgram}
    rows = [row(name, *work(corpus, np.random.default_rng(0))) for name, work in works.items()]
    print_table(["kernel", "GFLOP/s", f"share of {limit / 1e9:.0f} GFLOP/s"], rows)
