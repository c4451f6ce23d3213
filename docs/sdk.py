"""Writes sdk.md from the SDK's docstrings: `python docs/sdk.py`."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import graphtap
from graphtap.ops import Ops

PAGE = Path(__file__).with_suffix(".md")
OPENING = """# SDK reference

This page lists every public name of the Python SDK, with what it does. A `...` in a call stands
for its keyword options. Your editor shows them, and the other pages explain them. Every call to a
server also takes [`timeout=`](serving.md#deadlines).

The page is made from the docstrings. After changing one, run `python docs/sdk.py`.
"""
# Each has a table of its members, which are shown on an object of this name.
CLASSES = {
    graphtap.Client: "client",
    graphtap.Graph: "graph",
    graphtap.Changes: "change",
    graphtap.Loader: "loader",
    graphtap.Batch: "batch",
    graphtap.Block: "block",
    graphtap.TypedLayer: "layer",
    Ops: "client.ops",
}
Row = tuple[str, str | None]  # How a name is used, and its docstring.


def call(name: str, function: Any) -> str:
    own = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    shown = [
        each.name + "=" * (each.kind is each.KEYWORD_ONLY)
        for each in own
        if each.kind is each.POSITIONAL_OR_KEYWORD
        or (each.kind is each.KEYWORD_ONLY and each.default is each.empty)
    ]
    has_more = len(shown) < sum(each.name != "timeout" for each in own)
    return f"{name}({', '.join(shown + ['...'] * has_more)})"


def attributes(kind: type) -> dict[str, str | None]:
    """Python does not keep the string that follows an attribute, so it is read from the source."""
    body = ast.parse(inspect.getsource(kind)).body[0].body
    return {
        line.target.id: after.value.value if isinstance(after, ast.Expr) else None
        for line, after in pairwise([*body, None])
        if isinstance(line, ast.AnnAssign)
    }


def members(kind: type, owner: str) -> Iterator[Row]:
    found: dict[str, Row] = {}
    for base in (each for each in reversed(kind.__mro__) if each.__module__.startswith("graphtap")):
        for name, value in vars(base).items():
            if inspect.isfunction(value):
                found[name] = call(name, value), value.__doc__
            elif isinstance(value, property):
                found[name] = name, value.__doc__
        found |= {name: (name, text) for name, text in attributes(base).items()}
    for name, (usage, text) in sorted(found.items()):
        if not name.startswith("_"):
            yield f"{owner}.{usage}", text


def pyg_classes() -> Iterator[Row]:
    """Read from the source, so that the page can be made without torch."""
    folder = Path(graphtap.__file__).parent / "pyg"
    exports, source = (ast.parse((folder / f).read_text()) for f in ("__init__.py", "remote.py"))
    classes = {node.name: node for node in source.body if isinstance(node, ast.ClassDef)}
    for name in (node.name for node in ast.walk(exports) if isinstance(node, ast.alias)):
        yield f"graphtap.pyg.{name}", ast.get_docstring(classes[name])


def sections() -> dict[str, list[Row]]:
    functions, classes, errors = [], [], []
    for name in graphtap.__all__:
        value = getattr(graphtap, name)
        if name.islower():
            functions.append((call(f"graphtap.{name}", value), value.__doc__))
        else:
            rows = errors if issubclass(value, Exception) else classes
            rows.append((f"graphtap.{name}", value.__doc__))
    return {
        "Connecting": functions,
        "Classes": [*classes, *pyg_classes()],
        **{kind.__name__: list(members(kind, owner)) for kind, owner in CLASSES.items()},
        "Errors": errors,
    }


def first_paragraph(text: str | None) -> str:
    return " ".join(inspect.cleandoc(text or "").split("\n\n")[0].split()).replace("|", r"\|")


def page() -> str:
    lines = [OPENING]
    for title, rows in sections().items():
        lines += [f"## {title}\n", "| Name | Description |", "|---|---|"]
        lines += [*(f"| `{usage}` | {first_paragraph(text)} |" for usage, text in rows), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
