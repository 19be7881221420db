"""Reading tagged sentences: two-column files, and the CoNLL-U of Universal Dependencies."""

from pathlib import Path

from lingtext.core.errors import UserError
from lingtext.core.storage import numbered_lines

Sentence = list[tuple[str, str]]  # (token, tag)


def read_tagged(path: Path, column: str = "xpos") -> list[Sentence]:
    """Reads sentences from a file named `.conllu`, or else from `token TAB tag` lines. A blank line ends one.

    `column` picks CoNLL-U's language-specific tags (`xpos`), if the file has any, or the universal ones (`upos`).
    """
    is_conllu = path.name.lower().endswith((".conllu", ".conllu.gz"))
    sentences: list[list[tuple[str, str, str]]] = [[]]  # each token with its upos and its xpos
    for number, line in numbered_lines(path):
        fields = line.rstrip().split("\t")
        if fields == [""]:
            sentences.append([])
        elif not is_conllu:  # here a `#` starts a hashtag, and not a comment
            if len(fields) != 2 or not all(fields):
                raise UserError(f"{path}, line {number}: expected a token, a tab and a tag.")
            sentences[-1].append((fields[0], fields[1], fields[1]))
        elif line.startswith("#"):
            continue
        elif len(fields) != 10 or not (all(fields) and fields[0][0].isdigit()):
            raise UserError(f"{path}, line {number}: expected CoNLL-U's ten cells between tabs, the first a number.")
        elif fields[0].isdigit():  # not a range of words (3-4) or an empty node (3.1)
            sentences[-1].append((fields[1], fields[3], fields[4]))
    use_xpos = column == "xpos" and any(xpos != "_" for sentence in sentences for _, _, xpos in sentence)
    return [[(token, xpos if use_xpos else upos) for token, upos, xpos in tokens] for tokens in sentences if tokens]
