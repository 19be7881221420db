"""A runtime for saved models that follows docs/format.md, section by section, and uses nothing of lingtext's.

It is written to be read, not to be fast. When it disagrees with lingtext, correct the page first.
"""

import html
import json
import unicodedata
import zlib
from collections import Counter
from functools import cache, reduce
from itertools import chain, pairwise, product
from pathlib import Path

import numpy as np
import regex
from safetensors.numpy import load_file

# Files


def read(folder):
    """Checks the digests, and returns model.json with its arrays in place."""
    data = Path(folder, "model.json").read_bytes()
    if data[:21] != b'{"crc32": "%08x",' % zlib.crc32(data[21:]):
        raise ValueError("model.json is damaged")
    model = json.loads(data)
    if model["format"] > 3:
        raise ValueError("the format is too new")
    for name, expected in model["files"].items():
        content = Path(folder, name).read_bytes()
        if (len(content), f"{zlib.crc32(content):08x}") != (expected["bytes"], expected["crc32"]):
            raise ValueError(f"{name} is damaged")
    return with_arrays(model, load_file(Path(folder, "weights.safetensors")))


def with_arrays(node, tensors):
    if isinstance(node, list):
        return [with_arrays(each, tensors) for each in node]
    if not isinstance(node, dict):
        return node
    node = {key: with_arrays(value, tensors) for key, value in node.items()}
    if "$array" in node:
        return tensors[node["$array"]]
    if "$int8" in node:
        return node["$int8"] * node["steps"]
    if "$strings" in node:
        return [node["$strings"][start:end].tobytes().decode() for start, end in pairwise(node["offsets"])]
    if "$sparse" in node:
        matrix = np.zeros(node["shape"])
        for row, (start, end) in enumerate(pairwise(node["offsets"])):
            matrix[row, node["columns"][start:end]] = node["$sparse"][start:end]
        return matrix
    return node


# Tokens

ENTITY = r"&(?:amp;){0,3}(amp|lt|gt|quot|apos|nbsp|#\d{1,6}|#x[0-9a-fA-F]{1,5});"


@cache
def pattern(source):
    return regex.compile(source, regex.VERSION1)


def is_picture(character):
    is_emoji = pattern(r"[\p{Extended_Pictographic}\p{Emoji_Modifier}]").match(character)
    return is_emoji and unicodedata.is_normalized("NFKC", character)


def normalise(text):
    def kept(match):
        before, after = text[: match.start()].removesuffix("\ufe0f")[-1:], text[match.end() : match.end() + 1]
        return match[0] if match[1] or (match[0] == "\u200d" and is_picture(before) and is_picture(after)) else ""

    text = pattern(r"(\U0001F3F4[\U000E0020-\U000E007F]+)|\p{Default_Ignorable_Code_Point}").sub(kept, text)
    text = pattern(r"[\P{ccc=0}\u0F73\u0F75\u0F81\uFF9E\uFF9F]+").sub(lambda run: run[0][:30], text)
    return unicodedata.normalize("NFKC", text).replace(" \u0301", "´").replace(" \u0304", "¯")


def simple_tokens(text, patterns, _):
    def role(character):
        roles = {"m": r"[\p{M}\u200C\u200D\u00AD]", " ": r"[\s\p{Cc}\p{Cf}]", "'": "['’]"}
        roles |= {"a": patterns["unspaced"], "l": r"[\p{L}\p{N}_]"}
        fitting = (name for name, source in roles.items() if pattern(source).match(character))
        return "a" if ord(character) >= 0x20000 else next(fitting, "a")

    runs = pattern("l(?:[lm]|'l)*|['a]m*").finditer("".join(map(role, text)))
    return [text[run.start() : run.end()] for run in runs]


def pieces(text, lowercase):
    entity = pattern("(?i)" + ENTITY if lowercase else ENTITY)
    return [entity.sub(lambda match: html.unescape(f"&{match[1].lower()};"), piece) for piece in text.split()]


def tweet_tokens(text, patterns, lowercase):
    return [match[0] for piece in pieces(text, lowercase) for match in pattern(patterns["kind"]).finditer(piece)]


def prose_tokens(text, patterns, lowercase):
    grapheme = pattern(rf"((?={patterns['unspaced']})(?!\d)\X\p{{M}}*)")
    tokens = []
    for piece in pieces(text, lowercase):
        for i, part in enumerate(grapheme.split(piece)):  # the graphemes are at the odd positions
            if i % 2:
                tokens.append(part)
            elif pattern(r"(?=.*[İſ])\p{L}+\.").fullmatch(part):
                tokens += [part[:-1], "."]
            else:
                tokens += pattern(patterns["token"]).findall(part)
    return tokens


TOKENIZERS = {
    "simple.v1+nfkc": simple_tokens,
    "whitespace.v1+nfkc": lambda text, *_: text.split(),
    "tweet.v1+nfkc": tweet_tokens,
    "prose.v1+nfkc": prose_tokens,
}

# Words


def placeholder(token, patterns):
    match = pattern(patterns["kind"]).match(token)
    if match and match[0] == token:
        kind = match.lastgroup
    else:
        kind = "PUNCTUATION" if pattern(r"[\p{P}\p{S}]+").fullmatch(token) else "WORD"
    if kind == "PUNCTUATION" and (len(token) > 1 or token == "…"):
        return "[" + "".join(sorted(set(token.replace("…", ".")))) + "]"
    return {"USER": "<user>", "WEB": "<web>"}.get(kind, token)


def fold(word):
    word = unicodedata.normalize("NFD", normalise(word)).casefold().lower().replace("ı", "i")
    word = pattern(r"(?<=[α-ω])\P{ccc=0}+|(?<=[ij]\u0328?)\u0307+").sub("", word)
    return unicodedata.normalize("NFC", word)


def words_of(text, tokenizer):
    name, options, patterns = tokenizer["name"], tokenizer["options"], tokenizer["patterns"]
    words = TOKENIZERS[name](normalise(text), patterns, options["lowercase"])
    if options["placeholders"] and name != "simple.v1+nfkc":
        words = [placeholder(word, patterns) for word in words]
    if options["lowercase"]:
        unfolded = regex.compile("[\u200d\U000e0020-\U000e007f]" if name == "simple.v1+nfkc" else "(?!)")
        words = [word if unfolded.search(word) else fold(word).replace("’", "'") for word in words]
    return words


# Hashes


def mix(a, b):
    x = (a * 0x9E3779B97F4A7C15 + b) % 2**64
    x = (x ^ (x >> 32)) * 0xD6E8FEB86659FD93 % 2**64
    return x ^ (x >> 32)


@cache
def hash_of(word):
    return mix(reduce(lambda fnv, byte: (fnv ^ byte) * 0x100000001B3 % 2**64, word.encode(), 0xCBF29CE484222325), 0)


def ngram_hashes(sequences, order):
    hashes = ([hash_of(each) for each in sequence] for sequence in sequences)
    return [reduce(mix, each[i : i + order]) for each in hashes for i in range(len(each) - order + 1)]


# Blocks

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}


def ngrams(block, sequences):
    options, state = block["options"], block["state"]
    buckets, values = state.get("buckets", options["buckets"]), options["values"]
    keys = {key: i for i, key in enumerate(np.concatenate(state["keys"]).tolist())} if "keys" in state else None
    by_order = [ngram_hashes(sequences, order) for order in state.get("orders", options["orders"])]
    counts = np.zeros((len(by_order), block["width"]))
    for n, hashes in enumerate(by_order):
        for key, count in Counter(hashes).items():
            if keys is not None and key not in keys:
                continue
            if buckets == [0]:
                column = keys[key]
            else:
                column = key % buckets[0] if len(buckets) == 1 else key % buckets[n] + sum(buckets[:n])
            counts[n, column] += -count if options["signed"] and key >> 63 else count
    vector = counts.sum(axis=0)
    if values == "binary":
        vector = 1.0 * (vector != 0)
    elif values in ("unit", "tfidf"):
        vector[vector != 0] = 1 + np.log(vector[vector != 0])
        vector *= state["idf"] if values == "tfidf" else 1
        unknown = sum(map(len, by_order)) - counts.sum()
        vector /= np.sqrt(vector @ vector + unknown * state.get("unknown_idf", 0) ** 2) or 1
    elif values == "mean":
        vector /= sum(map(len, by_order)) or 1
    elif values == "per_distinct":
        vector = sum(row / (len(set(hashes)) or 1) for row, hashes in zip(counts, by_order, strict=True))
    return vector.astype(np.float32).round(options["decimals"]) if options["decimals"] else vector


def overlap(first, second):
    numbers = []
    for order, of_characters in ((1, False), (2, False), (3, False), (3, True)):
        a, b = (
            set(ngram_hashes([f" {word} " for word in words] if of_characters else [words], order))
            for words in (first, second)
        )
        numbers += [len(a & b) / (len(whole) or 1) for whole in (a, b, a | b)]
        numbers += [np.log(1 + len(a - b)), np.log(1 + len(b - a))]
    return np.array(numbers)


def pair_block(block, first, second, patterns):
    def terms(words):
        is_unspaced = pattern(patterns["unspaced"]).match
        return {*words, *(one + other for one, other in pairwise(words) if is_unspaced(one) and is_unspaced(other))}

    def filled(terms):
        return terms or {"(nothing)"}

    def counted(strings):
        options = {"orders": [1], "buckets": [0], "values": "tfidf", "signed": False, "decimals": 0}
        return ngrams({"options": options, "state": state, "width": len(state["idf"])}, [strings])

    extractor, state, a, b = block["extractor"], block["state"], terms(first), terms(second)
    if extractor == "pair_overlap.v1":
        return overlap(first, second)
    if extractor == "pair_shared.v1":
        return counted([f"both: {term}" for term in filled(a & b)])
    if extractor != "pair_differences.v1":
        raise ValueError(f"{extractor} is not implemented")
    strings = [f"{title}: {term}" for title in ("first", "either") for term in a - b]
    strings += [f"{title}: {term}" for title in ("second", "either") for term in b - a]
    if len(filled(a - b)) * len(filled(b - a)) <= 100:
        strings += [" / ".join(sorted(two, key=hash_of)) for two in product(filled(a - b), filled(b - a))]
    return np.concatenate([counted(strings), (overlap(first, second) - state["means"]) * state["scales"]])


def blocks_of(model, row):
    """Every block's vector. A text that comes without its columns is in `row` under the name ""."""
    tokenizer, names = model["tokenizer"], model["text_columns"]
    cells = [row[""] * (i == model.get("main_column", 0)) if "" in row else row[name] for i, name in enumerate(names)]
    columns = [words_of(cell, tokenizer) for cell in cells]
    whole = list(chain(*columns)) if "main_column" in model else words_of(" ".join(filter(None, cells)), tokenizer)

    def vector(block):
        if block["extractor"].startswith("pair_"):
            return pair_block(block, *columns, tokenizer["patterns"])
        if place := regex.fullmatch(r"(?s).* \((\d+) of \d+\)", column := block["options"]["text"]):
            return block_of(block, row, columns[int(place[1]) - 1])
        return block_of(block, row, words_of(row[column], tokenizer) if column else whole)

    return {name: vector(block) for name, block in model["blocks"].items()}


def block_of(block, row, words):
    """A block's vector, or for `words.v1` an id for each token."""
    extractor, options, state = block["extractor"], block["options"], block["state"]
    if extractor in ("ngrams.v1", "frequent_words.v1") and options["of"] == "words":
        return ngrams(block, [words])
    if extractor == "character_ngrams.v1" and options["of"] == "words":
        return ngrams(block, [f" {word} " for word in words])
    if extractor == "numbers.v1":
        cells = [row[name].strip().lower() for name in options["names"]]
        numbers = [mean if cell in MISSING else float(cell) for cell, mean in zip(cells, state["means"], strict=True)]
        return np.array(numbers + [cell in MISSING for cell in cells], float)
    if extractor == "categories.v1":
        present = {f"{name}={fold(row[name]).strip().casefold()}" for name in options["names"]}
        return np.array([column in present for column in state["columns"]], float)
    if extractor == "words.v1":
        ids = {word: i for i, word in enumerate(state["columns"])}
        return np.array([ids.get(word, 0) for word in words], int)
    raise ValueError(f"{extractor} is not implemented")


# Networks


def convolve(convolution, blocks):
    tokens = np.hstack([each["table"][blocks[each["block"]]] for each in convolution["inputs"]])  # [tokens, inputs]
    pooled = []
    for kernel in convolution["kernels"]:
        width = len(kernel)
        padded = np.pad(tokens, [(width - 1, width - 1), (0, 0)])
        responses = [np.tensordot(padded[i : i + width], kernel) for i in range(len(padded) - width + 1)]
        pooled.append(np.max(responses, axis=0) if len(tokens) else np.zeros(kernel.shape[2]))
    return np.concatenate(pooled)


def output_of(network, blocks, kinds):
    if "plugin" in network or "encoders" in network:
        raise ValueError("this network is not implemented")
    for n, layer in enumerate(network["layers"]):
        if n == 0:
            value = convolve(network["convolution"], blocks) if "convolution" in network else 0
        else:
            value = np.maximum(value, 0) @ layer["kernel"]
        value = value + layer["bias"]
        for each in network["inputs"]:
            if each["layer"] == n:
                shift = 0 if kinds[each["block"]] == "sparse" else each.get("shift", 0)
                vector = (np.clip(blocks[each["block"]], each.get("low"), each.get("high", np.inf)) - shift) * each.get(
                    "scale", 1
                )
                value = value + reduce(np.matmul, each["kernels"], vector[each.get("kept", slice(None))])
    return value * network["scale"] + network["shift"]


# Probabilities and the decision


def outputs_of(model, row):
    blocks = blocks_of(model, row)
    kinds = {name: block["kind"] for name, block in model["blocks"].items()}
    outputs = sum(network["weight"] * output_of(network, blocks, kinds) for network in model["networks"])
    outputs = outputs * model["calibration"]["scale"] + model["calibration"]["shift"]
    if (doubt := model["doubt"]) and (
        known := max(blocks[b] @ blocks[b] / bar for b, bar in doubt["bars"].items())
    ) < 1:
        offsets = np.array(model["decision"]["offsets"])
        if (outputs + offsets).argmax() != model["none"]:
            return (outputs + offsets) * max(known ** doubt["power"], doubt["least"]) - offsets
    return outputs


def chunks_of(model, row):
    """A row for each piece of the text."""
    if not (chunk := model["chunk"]):
        return [row]
    text = " ".join(filter(None, (row[name] for name in model["text_columns"])))
    words = pattern(chunk["pattern"]).findall(normalise(text))
    count = max(1, (len(words) + chunk["words"] // 2) // chunk["words"])
    return [row | {"": "".join(words[i * len(words) // count : (i + 1) * len(words) // count])} for i in range(count)]


def predict(model, row):
    """Returns the probabilities and the decision, or in regression the outputs and None. `row` maps columns to text."""
    outputs = np.mean([outputs_of(model, piece) for piece in chunks_of(model, row)], axis=0)
    if model["task"] == "regression":
        return outputs, None
    scores, threshold = outputs + model["decision"]["offsets"], model["decision"]["threshold"]
    if model["task"] == "multilabel":
        probabilities = np.exp(-np.logaddexp(0, -outputs))
        chosen = scores > 0 if threshold is None else probabilities >= threshold
        return probabilities, {model["labels"][i] for i in np.flatnonzero(chosen)}
    probabilities, best = np.exp(outputs - np.logaddexp.reduce(outputs)), scores.argmax()
    if not threshold or best == model["none"]:
        return probabilities, model["labels"][best]
    return probabilities, model["labels"][probabilities.argmax()] if probabilities.max() >= threshold else None
