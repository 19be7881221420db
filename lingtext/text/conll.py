"""Reading tagged sentences: two-column files, and the CoNLL-U of Universal Dependencies."""

from pathlib import Path

from lingtext.core.errors import UserError
from lingtext.core.storage import numbered_lines

Sentence = list[tuple[str, str]]  # (token, tag)


def read_tagged(path: Path, column: str = "xpos") -> list[Sentence]:
    """Reads sentences from a file named `.conllu`, or else from `token TAB tag` lines.

    `column` picks CoNLL-U's language-specific tags (`xpos`), if the file has any, or the universal ones (`upos`).
    """
    if not path.name.lower().endswith((".conllu", ".conllu.gz")):
        return read_conll(path)
    sentences = _read_conllu(path)
    use_xpos = column == "xpos" and any(xpos != "_" for sentence in sentences for _, _, xpos in sentence)
    return [[(token, xpos if use_xpos else upos) for token, upos, xpos in sentence] for sentence in sentences]


def read_conll(path: Path) -> list[Sentence]:
    """Reads `token TAB tag` lines, with a blank line between sentences. A `#` starts a hashtag, not a comment."""
    sentences: list[Sentence] = [[]]
    for number, line in numbered_lines(path):
        fields = line.rstrip().split("\t")
        if fields == [""]:
            sentences.append([])
        elif len(fields) == 2 and all(fields):
            sentences[-1].append((fields[0], fields[1]))
        else:
            raise UserError(f"{path}, line {number}: expected a token, a tab and a tag.")
    return [sentence for sentence in sentences if sentence]


def _read_conllu(path: Path) -> list[list[tuple[str, str, str]]]:
    """Returns each sentence as a list of (token, upos, xpos)."""
    sentences: list[list[tuple[str, str, str]]] = [[]]
    for number, line in numbered_lines(path):
        fields = line.rstrip().split("\t")
        if fields == [""]:
            sentences.append([])
        elif line.startswith("#"):
            continue
        elif len(fields) != 10 or not (all(fields) and fields[0][0].isdigit()):
            raise UserError(f"{path}, line {number}: expected CoNLL-U's ten cells between tabs, the first a number.")
        elif fields[0].isdigit():  # not a range of words (3-4) or an empty node (3.1)
            sentences[-1].append((fields[1], fields[3], fields[4]))
    return [sentence for sentence in sentences if sentence]
