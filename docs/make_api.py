"""Writes docs/api.md from the signatures and docstrings of lingtext's public names, and the comments on its options.

    python docs/make_api.py [OUTPUT]

Signatures and docstrings are read from the source text. So the page does not vary with the version of Python or of a
library, and holds nothing that a class inherits from scikit-learn.
"""

import ast
import dataclasses
import functools
import inspect
import itertools
import pkgutil
import re
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import lingtext
from lingtext.core.registry import Registry
from lingtext.core.settings import BlockSettings, Group, Settings
from lingtext.features import EXTRACTORS, Extractor
from lingtext.heads import HEADS
from lingtext.heads.head import Head

# The public names, by the module that programs import them from.
PUBLIC = {
    "lingtext": lingtext.__all__,
    "lingtext.config": ["defaults", "load"],
    "lingtext.features": ["EXTRACTORS", "Extractor", "Finding"],
    "lingtext.features.exports": ["FORMATS", "Format", "Table"],
    "lingtext.heads": ["HEADS", "Examples", "MatrixHead", "NetworkHead"],
    "lingtext.testing": ["check_extractor"],
    "lingtext.text.corpus": ["Corpus"],
    "lingtext.text.sentences": ["SPLITTERS", "Splitter"],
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
# Reference

This page has every [config key](#config-keys), the options of every [extractor](#extractors) and [head](#heads), and
lingtext's public Python names. [Using a model](models.md#python) and [Plug-ins](plugins.md) have examples, and the
[glossary](glossary.md) defines our terms. Array shapes are written in brackets, as in float32 [texts, columns].

It is generated from the docstrings and comments by `python docs/make_api.py`. To change it, edit them and run that."""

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


def _members(cls: type) -> tuple[dict[str, list[str]], dict[str, ast.FunctionDef]]:
    """Returns the type, default and meaning of each of a class's fields, and its methods, inherited ones included."""
    # Base classes come first, so that a subclass replaces what it overrides.
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("lingtext.")]
    fields: dict[str, list[str]] = {}
    methods: dict[str, ast.FunctionDef] = {}
    for base in ours:
        definition = _definition(base)
        for node in definition.body:
            if isinstance(node, ast.AnnAssign):
                name = ast.unparse(node.target)
                meaning = _escape(_comment(node, base.__module__)) or fields.get(name, [""])[-1]
                fields[name] = [_code(node.annotation), _default(node.value), meaning]
            elif isinstance(node, ast.Assign):
                fields.setdefault(ast.unparse(node.targets[0]), ["", "", ""])[1] = _default(node.value)
            elif isinstance(node, ast.FunctionDef):
                methods[node.name] = node
        for name, meaning in _entries(dict(split_docstring(_docstring(definition))).get("Attributes", "")):
            if name:
                fields.setdefault(name, ["", "", ""])[2] = _escape(meaning)
    return fields, methods


def _render_class(cls: type) -> Iterator[str]:
    def is_public(member: str) -> bool:
        return not member.startswith("_") and f"{cls.__name__}.{member}" not in INTERNAL

    fields, methods = _members(cls)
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


def _render_options(cls: Any, prefix: str = "", leave_out: Collection[str] = ()) -> Iterator[str]:
    """Yields a table of a dataclass's fields, each with its default as a config would give it."""
    described, rows = _members(cls)[0], []
    for field in dataclasses.fields(cls):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if field.init and field.name not in leave_out and not isinstance(default, Group):
            values = default if isinstance(default, tuple) else [default]
            shown = ",".join(f"{each:g}" if isinstance(each, float) else str(each) for each in values)
            rows.append([f"`{prefix}{field.name}`", shown and f"`{shown}`", described[field.name][2]])
    if rows:
        yield _table(["key" if issubclass(cls, Group) else "option", "default", "meaning"], rows)


def _render_keys() -> Iterator[str]:
    yield "## Config keys"
    yield from _render_options(Settings)
    groups: dict[str, type] = {name: type(each) for name, each in vars(Settings()).items() if isinstance(each, Group)}
    for name, group in (groups | {"model.blocks.NAME": BlockSettings}).items():
        yield f"### {name}"
        yield from render_docstring(_docstring(_definition(group)))
        yield from _render_options(group, f"{name}.")


def _render_built_in(registry: Registry, base: Any) -> Iterator[str]:
    """Yields each built-in extractor or head with its options. Those of the base class are listed once."""
    yield f"## {registry.kind.capitalize()}s"
    yield f"Every {registry.kind} takes these options."
    yield from _render_options(base)
    for name, cls in _built_in(registry):
        yield f"### {name}"
        yield from render_docstring(_docstring(_definition(cls)), leave_out=("Attributes",))
        if tasks := getattr(cls, "tasks", ()):
            yield f"Tasks: {', '.join(tasks)}."
        yield from _render_options(cls, leave_out=[field.name for field in dataclasses.fields(base)])


def _built_in(registry: Registry) -> list[tuple[str, type]]:
    return [(name, cls) for name, cls in sorted(registry.classes.items()) if cls.__module__.startswith("lingtext.")]


def _render_registry(name: str, registry: Registry) -> Iterator[str]:
    yield (
        f'The registry of {registry.kind}s. The class decorator `@{name}.register("NAME.v1")` adds a '
        "[plug-in](plugins.md) to it."
    )
    if registry in (EXTRACTORS, HEADS):
        yield f"The built-in ones are [above](#{registry.kind}s)."
    elif built_in := _built_in(registry):
        summaries = {name: _docstring(_definition(cls)).split("\n\n")[0] for name, cls in built_in}
        rows = [[f"`{name}`", _escape(" ".join(summary.split()))] for name, summary in summaries.items()]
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
    paragraphs = [INTRODUCTION, _table(["module", "names"], contents), *_render_keys()]
    paragraphs += [*_render_built_in(EXTRACTORS, Extractor), *_render_built_in(HEADS, Head)]
    for module, names in PUBLIC.items():
        paragraphs.append(f"## Module {module}")
        for name in names:
            paragraphs += _render_name(module, name)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    output = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("api.md")
    output.write_text(render_page(), encoding="utf-8")
