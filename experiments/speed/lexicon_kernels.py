"""How far the kernels behind lingCNN's features are from their floors."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from experiments.speed.floors import Call, all_of, fetching, print_floors
from lingtext.inference.loading import pipeline_of
from lingtext.kernels.hash_table import HashIndex
from lingtext.kernels.hashing import combine, hash_byte_strings
from lingtext.kernels.sentiment import LEFT, RIGHT, pair_hash
from lingtext.kernels.tweets import cut_pieces
from lingtext.text.corpus import Corpus
from lingtext.text.hashing import utf8_of
from lingtext.text.lexicon import BIGRAM, SKIPGRAM, Lexicon


def time_kernels(workdir: Path, texts: Sequence[str], rounds: int) -> None:
    """Times them with the tools of a run of `semeval`. The n-grams are those of its largest lexicon."""
    pipeline, strings = pipeline_of(workdir), pa.array(texts)
    corpus, lexicon = pipeline.view(pipeline.read(texts)), pipeline.annotators["lexicon:mean:sentiment140"]
    state, tokens, sentences = (
        lexicon.state(),
        corpus.lexicon_hashes[0][corpus.ids],
        pipeline.extractors["sentence_sentiment"],
    )
    bigrams, block = combine(tokens, np.roll(tokens, -1)), sentences.transform(corpus)
    candidates = _candidate_pairs(lexicon, corpus, [tokens, bigrams])
    look_ups = "reading each candidate's slot, and the key and score of those that are listed"
    pairs: dict[tuple[str, str], tuple[Call, Call]] = {
        ("cutting tweets", "hashing the bytes"): (
            lambda: cut_pieces(*utf8_of(strings)),
            lambda: hash_byte_strings(*utf8_of(strings)),
        ),
        ("a lexicon's phrases", look_ups): (
            lambda: lexicon.in_context(corpus, BIGRAM),
            _looking_up(lexicon.phrases, state["phrase_scores"], bigrams),
        ),
        ("its skip-n-grams", look_ups): (
            lambda: lexicon.in_context(corpus, SKIPGRAM),
            all_of(
                _looking_up(lexicon.sides, lexicon.sides.keys, bigrams),
                _looking_up(lexicon.pairs, state["pair_scores"], candidates),
            ),
        ),
        ("sentence features", "copying the result"): (lambda: sentences.transform(corpus), block.copy),
    }
    print_floors(pairs, len(texts), rounds)


def _looking_up(index: HashIndex, values: np.ndarray, candidates: np.ndarray) -> Call:
    listed = (found := index.find(candidates))[found >= 0]
    slots = fetching(index.slots, candidates % np.uint64(len(index.slots)))
    return all_of(slots, fetching(index.keys, listed), fetching(values, listed))


def _candidate_pairs(lexicon: Lexicon, corpus: Corpus, units: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the hashes of the skip-n-grams whose sides are both listed. `units` are those of one and of two words."""
    roles = [np.append(lexicon.state()["side_roles"], 0)[lexicon.sides.find(hashes)] for hashes in units]
    ends, hashes, places = corpus.offsets[1:][corpus.rows], [], []
    for extra, right_extra, gap in np.ndindex(2, 2, lexicon.state()["window"]):
        lefts, distance = np.flatnonzero(roles[extra] & LEFT), extra + gap + 2
        lefts = lefts[lefts + distance + right_extra < ends[lefts]]
        lefts = lefts[roles[right_extra][lefts + distance] & RIGHT > 0]
        hashes.append(pair_hash(units[extra][lefts], units[right_extra][lefts + distance]))
        places.append(lefts)
    return np.concatenate(hashes)[np.concatenate(places).argsort(kind="stable")]
