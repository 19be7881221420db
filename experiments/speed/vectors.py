"""Skip-gram beside gensim, both on all cores, and the dev score of a lingCNN that starts from each one's vectors."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import pyarrow.compute as pc
from gensim.models import KeyedVectors, Word2Vec

from experiments.common import mean_and_spread, print_table
from experiments.speed.timing import ratio
from lingtext import config as configs
from lingtext.core.parallel import cores
from lingtext.data.sources import Source
from lingtext.text.tokenizers import TweetTokenizer
from lingtext.text.vectors import train_skipgram
from lingtext.workflow.run import train_and_evaluate

_EVERY, _SEEDS = 3, 3  # the sample is every third of Sentiment140's training tweets


def run(folder: Path, rounds: int) -> None:
    options = configs.settings_of(configs.load("semeval")).vectors
    corpus = TweetTokenizer()(list(itertools.islice(Source("sentiment140:train").texts(), 0, None, _EVERY)))
    lines = pc.binary_join(corpus.spell(corpus.words), " ").to_pylist()
    (texts := folder / "texts.txt").write_text("\n".join(lines), "utf-8")  # from a file, gensim never waits for Python

    def ours() -> tuple[list[str], object]:
        vectors = train_skipgram([corpus], options)
        return vectors.words, vectors.table

    def gensim() -> tuple[list[str], object]:
        shared = {name: getattr(options, name) for name in ("window", "min_count", "epochs")}
        model = Word2Vec(corpus_file=str(texts), sg=1, vector_size=options.size, workers=cores(), **shared)
        return model.wv.index_to_key, model.wv.vectors

    trainers: dict[str, Callable[[], tuple[list[str], object]]] = {"lingtext": ours, "gensim": gensim}
    ours()  # compiles the kernels
    seconds: dict[str, list[float]] = {name: [] for name in trainers}
    for _, (name, train) in itertools.product(range(rounds), trainers.items()):
        start = time.perf_counter()
        words, table = train()
        seconds[name].append(time.perf_counter() - start)
        (saved := KeyedVectors(options.size)).add_vectors(words, table)
        saved.save_word2vec_format(folder / f"{name}.bin", binary=True)

    def dev_score(name: str, seed: int) -> float:
        config = configs.load("semeval", {"vectors.source": str(folder / f"{name}.bin"), "seed": seed})
        results = train_and_evaluate(config, folder / f"{name}-{seed}", dev_only=True)
        return 100 * (results["splits"]["dev"]["f1_pos_neg"] or 0)

    scores = {name: mean_and_spread([dev_score(name, seed) for seed in range(_SEEDS)]) for name in trainers}
    rows = [[name, median(times), ratio(times, seconds["lingtext"]), scores[name]] for name, times in seconds.items()]
    print_table([f"{len(corpus):,} tweets", "seconds", "times lingtext's time", "`semeval` on dev"], rows)
