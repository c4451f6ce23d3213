"""`graphtap load`."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Option

import graphtap
from graphtap import display
from graphtap.ingest.uploads import upload_message
from graphtap.protocol.requests import reverses_from_text

Text = str | None
Flag = bool | None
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
    return (result or None) if typed else result.get("")


def _rehearse(path: Any, options: dict[str, Any]) -> None:
    """The summary is in comments, so that the whole output is a graph.toml."""
    from graphtap.ingest.load import reading
    from graphtap.ingest.preview import schema_of

    with display.loading(True) as progress, reading(path, options, progress) as loaded:
        lines = [
            *loaded.notes,
            *display.schema_lines(schema_of(upload_message(**loaded.arguments))),
        ]
        manifest = loaded.manifest()
    print(*(f"# {display.printable(line)}" for line in lines), "", manifest, sep="\n", end="")


def load(
    name: str,
    paths: Annotated[
        list[Path],
        typer.Argument(help="Edge tables, a graph.toml, a dataset folder or a graph file."),
    ],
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
    quoted: Annotated[Flag, Option(help="Whether quotes enclose values.")] = None,
    decimal: Annotated[Text, Option(help="The decimal mark, . or ,")] = None,
    date_format: Annotated[Text, Option(help="Such as %d/%m/%Y.")] = None,
    first_id: Annotated[int | None, Option(help="Ids are row numbers, counted from this.")] = None,
    allow_missing: Annotated[Flag, Option(help="Node tables may leave nodes out.")] = None,
    undirected: Annotated[Flag, Option(help="Each edge also runs back.")] = None,
    coalesce: Annotated[Flag, Option(help="Keep only the first of parallel edges.")] = None,
    add_reverse: Annotated[Flag, Option(help="Add a reverse for each edge type.")] = None,
    reverse_of: Annotated[Texts, Option(help="TYPE=TYPE, or TYPE= for none. Repeatable.")] = None,
    categories: Annotated[Texts, Option(help="A column to keep as text. Repeatable.")] = None,
    time: Annotated[Text, Option(help="The column to store as `time`.")] = None,
    time_unit: Annotated[Text, Option(help="For times with nanoseconds: us or ns.")] = None,
    keep: Annotated[Texts, Option(help="Store only these columns. Repeatable.")] = None,
    drop: Annotated[Texts, Option(help="A column to leave out. Repeatable.")] = None,
    sheet: Annotated[Text, Option(help="The sheet of a workbook.")] = None,
    on_missing: Annotated[Text, Option(help="A key with no row: error, skip or add.")] = None,
    allow_empty: Annotated[Flag, Option(help="A table may have no rows.")] = None,
    memory_limit: Annotated[Text, Option(help="Such as 2GiB; the rest goes to TMPDIR.")] = None,
    dry_run: Annotated[bool, Option(help="Say what would be stored, and its graph.toml.")] = False,
    if_exists: Annotated[str, Option(help="replace, reuse or error.")] = "replace",
    url: Annotated[Text, Option(envvar="GRAPHTAP_URL", help="The server's address.")] = None,
) -> None:
    """Read a graph from its files and store it on the server."""
    options = dict(locals())
    for own in ("name", "paths", "edge_type", "url", "dry_run", "if_exists"):
        del options[own]
    if edge_type and len(edge_type) != len(paths):
        raise typer.BadParameter("give one --edge-type for each path")
    options["nodes"] = _by_type(nodes or [], bool(edge_type), named=False)
    options["features"] = _by_type(features or [], bool(edge_type), named=True)
    options["reverse_of"] = reverses_from_text(reverse_of or [])
    options["columns"] = columns and columns.split(",")
    path = dict(zip(edge_type, paths, strict=True)) if edge_type else paths
    if dry_run:
        _rehearse(path, options)
    else:
        graphtap.connect(url).load_graph(
            name, path, verbose=True, if_exists=cast(Any, if_exists), **options
        )
