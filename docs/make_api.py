"""Writes docs/api.md from the signatures and docstrings of lingtext's public names.

    python docs/make_api.py [OUTPUT]

Signatures and docstrings are read from the source text. So the page does not vary with the version of Python or of a
library, and holds nothing that a class inherits from scikit-learn.
"""

import ast
import functools
import inspect
import itertools
import pkgutil
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

import lingtext
from lingtext.core.registry import Registry

# The public names, by the module that programs import them from. tests/test_compatibility.py pins the same names.
PUBLIC = {
    "lingtext": lingtext.__all__,
    "lingtext.config": ["defaults", "load"],
    "lingtext.features": ["EXTRACTORS", "Extractor"],
    "lingtext.features.exports": ["FORMATS", "Format", "Table"],
    "lingtext.heads": ["HEADS", "Examples", "MatrixHead", "NetworkHead"],
    "lingtext.testing": ["check_extractor"],
    "lingtext.text.corpus": ["Corpus"],
    "lingtext.text.tagger": ["TAGGERS", "Tagger"],
    "lingtext.text.tokenizers": ["TOKENIZERS", "Tokenizer"],
}
# What other modules need of a public class, and programs do not.
INTERNAL = {
    *(f"Classifier.{name}" for name in ("shard_outputs", "explain_rows", "outputs", "probabilities", "readout")),
    *(f"Classifier.{name}" for name in ("inputs", "margins", "members", "settings", "scored", "summary")),
    *(f"Scored.{name}" for name in ("pooled", "tally")),
    *("Corpus.state", "Corpus.from_state", "Corpus.with_", "NetworkHead.training", "Table.of"),
}

INTRODUCTION = """\
# API reference

These are lingtext's public Python names, which [later versions keep](limits.md#compatibility).
[Using a model](models.md#python) and [Plug-ins](plugins.md) have examples, and the [glossary](glossary.md) defines our
terms. Array shapes are written in brackets, as in float32 [texts, columns].

This page is generated from the docstrings by `python docs/make_api.py`. To change it, edit them and run that."""

# Google-style sections that list named entries, and those that hold running text.
_LISTS = ("Args", "Attributes", "Raises")
_TITLE = re.compile(rf"^({'|'.join(_LISTS)}|Returns|Yields|Examples?|Note):$\n?", re.M)
_LINE_LENGTH = 100


def split_docstring(docstring: str) -> list[tuple[str, str]]:
    """Returns the title and the dedented text of each section. Text outside any section has an empty title."""
    opening, *rest = _TITLE.split(docstring)
    sections = [("", opening)]
    for title, text in zip(rest[::2], rest[1::2], strict=True):
        body, *after = re.split(r"^(?=\S)", text, maxsplit=1, flags=re.M)  # a section ends where its indent does
        sections += [(title, textwrap.dedent(body)), ("", "".join(after))]
    return [(title, text.strip("\n")) for title, text in sections if text.strip()]


def render_docstring(docstring: str, leave_out: tuple[str, ...] = ()) -> Iterator[str]:
    """Yields a Google-style docstring as Markdown paragraphs, without the sections whose titles are in `leave_out`."""
    for title, text in split_docstring(docstring):
        if title in leave_out:
            continue
        if title in _LISTS:
            yield f"**{title}**"
            yield "\n".join(f"- `{name}`: {_escape(meaning)}" for name, meaning in _entries(text))
        elif title.startswith("Example"):
            yield f"**{title}**"
            yield f"```python\n{text}\n```"
        else:
            prose = "\n".join(line if line.startswith("    ") else _escape(line) for line in text.splitlines())
            yield f"**{title}:** {prose}" if title else prose


def _entries(section: str) -> Iterator[tuple[str, str]]:
    """Yields each `name: meaning` of a section, with its indented continuation lines joined."""
    for entry in re.split(r"\n(?=\S)", section):
        name, _, meaning = entry.partition(":")
        yield name, " ".join(meaning.split())


def _escape(text: str) -> str:
    """Keeps Markdown from reading `<unk>` as a tag or `*` as emphasis, outside code spans."""
    return re.sub(r"`[^`]*`|([<*])", lambda match: f"\\{match[1]}" if match[1] else match[0], text)


@functools.cache
def _source(module: str) -> str:
    return inspect.getsource(sys.modules[module])


def _definition(value: Callable[..., object]) -> ast.ClassDef | ast.FunctionDef:
    """Returns the syntax tree of a class or function that is defined at the top level of its module."""
    nodes = ast.parse(_source(value.__module__)).body
    return {node.name: node for node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef)}[value.__name__]


def _docstring(node: ast.ClassDef | ast.FunctionDef) -> str:
    return ast.get_docstring(node) or ""


def _comment(node: ast.stmt, module: str) -> str:
    """Returns the comment at the end of a statement's last line, or else the comment lines just above it."""
    lines = _source(module).splitlines()
    _, _, trailing = lines[(node.end_lineno or node.lineno) - 1].partition("  # ")
    above = itertools.takewhile(lambda line: line.startswith("#"), map(str.strip, reversed(lines[: node.lineno - 1])))
    return trailing or " ".join(line.lstrip("# ") for line in reversed(list(above)))


def _signature(name: str, function: ast.FunctionDef) -> str:
    """Returns a code block with the function's parameters, one on each line if they are too long for one."""

    def parameter(argument: ast.arg, default: ast.expr | None = None) -> str:
        return ast.unparse(argument) + (f" = {ast.unparse(default)}" if default else "")

    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = [text for text in map(parameter, positional, defaults) if text not in ("self", "cls")]
    if arguments.vararg or arguments.kwonlyargs:
        parameters.append("*" + (parameter(arguments.vararg) if arguments.vararg else ""))
    parameters += map(parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        parameters.append("**" + parameter(arguments.kwarg))
    result = f" -> {ast.unparse(function.returns)}" if function.returns and function.name != "__init__" else ""
    text = f"{name}({', '.join(parameters)}){result}"
    if len(text) > _LINE_LENGTH:
        text = "\n".join([f"{name}(", *(f"    {parameter}," for parameter in parameters), f"){result}"])
    return f"```python\n{text}\n```"


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _code(node: ast.expr | None) -> str:
    return f"`{ast.unparse(node)}`" if node else ""


def _default(value: ast.expr | None) -> str:
    """Returns a field's default, looking inside `dataclasses.field(...)`."""
    if isinstance(value, ast.Call) and ast.unparse(value.func).endswith("field"):
        keywords = {keyword.arg: keyword.value for keyword in value.keywords}
        if "default_factory" in keywords:
            return f"`{ast.unparse(keywords['default_factory'])}()`"
        return _code(keywords.get("default"))
    return _code(value)


def _render_class(cls: type) -> Iterator[str]:
    def is_public(member: str) -> bool:
        return not member.startswith("_") and f"{cls.__name__}.{member}" not in INTERNAL

    # Base classes come first, so that a subclass replaces what it overrides.
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("lingtext.")]
    fields: dict[str, list[str]] = {}  # each one's type, default and meaning
    methods: dict[str, ast.FunctionDef] = {}
    for base in ours:
        definition = _definition(base)
        for node in definition.body:
            if isinstance(node, ast.AnnAssign):
                meaning = _escape(_comment(node, base.__module__))
                fields[ast.unparse(node.target)] = [_code(node.annotation), _default(node.value), meaning]
            elif isinstance(node, ast.Assign):
                fields.setdefault(ast.unparse(node.targets[0]), ["", "", ""])[1] = _default(node.value)
            elif isinstance(node, ast.FunctionDef):
                methods[node.name] = node
        for name, meaning in _entries(dict(split_docstring(_docstring(definition))).get("Attributes", "")):
            if name:
                fields.setdefault(name, ["", "", ""])[2] = _escape(meaning)

    constructor = methods.get("__init__")
    if constructor:
        yield _signature(cls.__name__, constructor)
    yield from render_docstring(_docstring(_definition(cls)), leave_out=("Attributes",))
    if constructor:
        yield from render_docstring(_docstring(constructor))
    if rows := [[f"`{name}`", *cells] for name, cells in fields.items() if is_public(name)]:
        yield _table(["attribute", "type", "default", "meaning"], rows)
    for name, method in methods.items():
        if is_public(name):
            yield f"#### {cls.__name__}.{name}"
            yield from _render_method(cls, method)


def _render_method(cls: type, method: ast.FunctionDef) -> Iterator[str]:
    decorators = " ".join(map(ast.unparse, method.decorator_list))
    if "property" in decorators:
        yield f"A property of type {_code(method.returns)}."
    elif "classmethod" in decorators or "staticmethod" in decorators:
        yield _signature(f"{cls.__name__}.{method.name}", method)
    else:
        yield _signature(method.name, method)
    yield from render_docstring(_docstring(method))


def _render_registry(name: str, registry: Registry) -> Iterator[str]:
    yield (
        f'The registry of {registry.kind}s. The class decorator `@{name}.register("NAME.v1")` adds a '
        "[plug-in](plugins.md) to it."
    )
    rows = [
        [f"`{registered}`", _escape(" ".join(_docstring(_definition(cls)).split("\n\n")[0].split()))]
        for registered, cls in sorted(registry.classes.items())
        if cls.__module__.startswith("lingtext.")
    ]
    if rows:
        yield _table(["built in", "summary"], rows)


def _render_name(module: str, name: str) -> Iterator[str]:
    yield f"### {module}.{name}"
    value = pkgutil.resolve_name(f"{module}:{name}")
    if isinstance(value, Registry):
        yield from _render_registry(name, value)
    elif isinstance(definition := _definition(value), ast.ClassDef):
        yield from _render_class(value)
    else:
        yield _signature(name, definition)
        yield from render_docstring(_docstring(definition))


def render_page() -> str:
    """Returns the whole of api.md."""
    contents = [
        [f"`{module}`", ", ".join(f"[{name}](#{(module + name).replace('.', '').lower()})" for name in names)]
        for module, names in PUBLIC.items()
    ]
    paragraphs = [INTRODUCTION, _table(["module", "names"], contents)]
    for module, names in PUBLIC.items():
        paragraphs.append(f"## Module {module}")
        for name in names:
            paragraphs += _render_name(module, name)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    output = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("api.md")
    output.write_text(render_page(), encoding="utf-8")
