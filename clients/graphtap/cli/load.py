"""`graphtap load` and `graphtap append`."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import graphtap
from graphtap import display
from graphtap.cli.options import Url
from graphtap.ingest.declared import TEXT_OPTIONS, UPLOAD, TextOption, from_text
from graphtap.ingest.uploads import upload_message


def _by_type(given: list[str], typed: bool, named: bool) -> Any:
    """From FILE, NAME=FILE, TYPE=FILE or TYPE:NAME=FILE."""
    result: dict[str, Any] = {}
    for item in given:
        prefix, _, file = ("", "", item) if Path(item).exists() else item.partition("=")
        prefix, file = (prefix, file) if file else ("", item)
        node_type, _, name = prefix.rpartition(":") if named else (prefix, "", "")
        if typed != bool(node_type):
            raise typer.BadParameter(
                f"{item!r}: name a node type exactly when there is --edge-type"
            )
        if named:
            result.setdefault(node_type, {})[name or "x"] = file
        else:
            result.setdefault(node_type, []).append(file)
    return (result or None) if typed else result.get("")


def _rehearse(path: Any, options: dict[str, Any]) -> None:
    """The summary is in comments, so that the whole output is a graph.toml."""
    from graphtap.ingest.load import reading
    from graphtap.ingest.preview import schema_of

    with display.loading(True) as progress, reading(path, options, progress) as loaded:
        lines = loaded.notes + display.schema_lines(schema_of(upload_message(**loaded.arguments)))
        manifest = loaded.manifest()
    print(*(f"# {display.printable(line)}" for line in lines), "", manifest, sep="\n", end="")


def _tables(
    paths: list[Path], edge_type: list[str] | None, flags: Any
) -> tuple[Any, dict[str, Any]]:
    if edge_type and len(edge_type) != len(paths):
        raise typer.BadParameter("give one --edge-type for each path")
    options, nodes = from_text(flags), flags["nodes"] or []
    typed = bool(edge_type) if paths else any("=" in n and not Path(n).exists() for n in nodes)
    options["nodes"] = _by_type(nodes, typed, named=False)
    options["features"] = _by_type(flags["features"] or [], typed, named=True)
    return dict(zip(edge_type, paths, strict=True)) if edge_type else paths or None, options


def append(
    name: str,
    paths: Annotated[list[Path] | None, Argument(help="Edge tables, or a graph.toml.")] = None,
    edge_type: Annotated[list[str] | None, Option(help="The edge type of each path.")] = None,
    change_id: Annotated[
        str | None, Option(help="With the same one, it is made only once.")
    ] = None,
    url: Url = None,
    **flags: Any,
) -> None:
    """Add edges to a graph, and add or update its nodes by key, from tables."""
    path, options = _tables(paths or [], edge_type, flags)
    display.changed(graphtap.connect(url).append(name, path, change_id=change_id, **options))


def load(
    name: str,
    paths: Annotated[
        list[Path], Argument(help="Edge tables, a graph.toml, a dataset folder or a graph file.")
    ],
    edge_type: Annotated[list[str] | None, Option(help="src:relation:dst, for each path.")] = None,
    dry_run: Annotated[bool, Option(help="Say what would be stored, and its graph.toml.")] = False,
    if_exists: Annotated[str, Option(help=UPLOAD["if_exists"].description)] = "replace",
    url: Url = None,
    **flags: Any,
) -> None:
    """Read a graph from its files and store it on the server."""
    path, options = _tables(paths, edge_type, flags)
    if dry_run:
        _rehearse(path, options)
    else:
        options |= {"if_exists": if_exists, "verbose": True}
        graphtap.connect(url).load_graph(name, path, **options)


def _parameter(name: str, option: TextOption) -> inspect.Parameter:
    flag = Option(help=option.description + " Repeatable." * (option.type == list[str]))
    hint = Annotated[option.type | None, flag]  # type: ignore[name-defined]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)


# Typer reads the signature, in which a parameter for each option takes the place of `flags`.
for _command in (load, append):
    *_own, _ = inspect.signature(_command).parameters.values()
    _flags = [_parameter(name, option) for name, option in TEXT_OPTIONS.items()]
    vars(_command)["__signature__"] = inspect.Signature([*_own, *_flags])
