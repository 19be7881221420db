import itertools

from lingtext.text import patterns
from lingtext.text.tokenizers import TweetTokenizer


def test_the_tweet_tokenizers_fast_paths_give_what_its_pattern_gives():
    starts = ["", "@", "#", "(", "http://", "https://t.co/", "www.", "a@", "é"]
    words = ["", "a", "Mr", "mrs", "SEN", "www", "xD", "XDD", "o", "8", "2016", "word", "a_b", "it's", "XD’s", "x-y"]
    ends = ["", ".", "...", ",", "!?", ".!", ",5", ".com", "._.", ":", ".o", "!)", "'"]
    pieces = ["".join(parts) for parts in itertools.product(starts, words, ends)]
    texts = [" ".join(pieces[i : i + 7]) for i in range(0, len(pieces), 7)]
    corpus = TweetTokenizer()(texts)
    expected = [[token for piece in text.split() for token in TweetTokenizer().split(piece)] for text in texts]
    assert corpus.spell(corpus.types).to_pylist() == expected
    assert corpus.kinds.tolist() == [patterns.kind_of(token) for token in corpus.types.to_pylist()]
