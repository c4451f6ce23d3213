"""`graphtap load`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import graphtap
from graphtap.protocol.requests import reverses_from_text

Text = str | None
Texts = list[str] | None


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
    return result if typed else result.get("")


def load(
    name: str,
    paths: Annotated[list[Path], typer.Argument(help="Edge files, or a TU or OGB folder.")],
    nodes: Annotated[Texts, Option(help="A node table: FILE, or TYPE=FILE. Repeatable.")] = None,
    features: Annotated[Texts, Option(help="NAME=FILE, or TYPE:NAME=FILE. Repeatable.")] = None,
    edge_type: Annotated[Texts, Option(help="src:relation:dst, one for each path.")] = None,
    source: Annotated[Text, Option(help="The column of sources.")] = None,
    target: Annotated[Text, Option(help="The column of targets.")] = None,
    relation: Annotated[Text, Option(help="The column that gives each edge's type.")] = None,
    node_id: Annotated[Text, Option(help="The column of ids in node tables.")] = None,
    columns: Annotated[Text, Option(help="Names for an edge table's columns: a,b,c.")] = None,
    header: Annotated[bool | None, Option(help="Whether an edge table has a header.")] = None,
    delimiter: Annotated[Text, Option(help="The separator; a space means any whitespace.")] = None,
    decimal: Annotated[Text, Option(help="The decimal mark, . or ,")] = None,
    date_format: Annotated[Text, Option(help="Such as %d/%m/%Y.")] = None,
    first_id: Annotated[int | None, Option(help="Ids are row numbers, counted from this.")] = None,
    allow_missing: Annotated[bool, Option(help="Node tables may leave nodes out.")] = False,
    undirected: Annotated[bool, Option(help="Each edge also runs back.")] = False,
    coalesce: Annotated[bool, Option(help="Keep only the first of parallel edges.")] = False,
    add_reverse: Annotated[bool, Option(help="Add a reverse for each edge type.")] = False,
    reverse_of: Annotated[Texts, Option(help="TYPE=TYPE, or TYPE= for none. Repeatable.")] = None,
    categories: Annotated[Texts, Option(help="A column to keep as text. Repeatable.")] = None,
    if_exists: Annotated[str, Option(help="replace, reuse or error.")] = "replace",
    url: Annotated[Text, Option(envvar="GRAPHTAP_URL", help="The server's address.")] = None,
) -> None:
    """Read a graph from its files and store it on the server."""
    options = dict(locals())
    for own in ("name", "paths", "edge_type", "url"):
        del options[own]
    if edge_type and len(edge_type) != len(paths):
        raise typer.BadParameter("give one --edge-type for each path")
    options["nodes"] = _by_type(nodes or [], bool(edge_type), named=False)
    options["features"] = _by_type(features or [], bool(edge_type), named=True)
    options["reverse_of"] = reverses_from_text(reverse_of or [])
    options["columns"] = columns and columns.split(",")
    path = dict(zip(edge_type, paths, strict=True)) if edge_type else paths
    graphtap.connect(url).load_graph(name, path, verbose=True, **options)
