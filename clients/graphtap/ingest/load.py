"""`load_graph`: from whatever it is given to the arguments of `create_graph`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from graphtap.ingest import folders, manifest, networkx
from graphtap.ingest.assemble import assemble
from graphtap.ingest.declared import LoadOptions, checked
from graphtap.ingest.faults import fault
from graphtap.ingest.sources import is_path, suffix_of, unpacked
from graphtap.ingest.tables import Tables, open_tables
from graphtap.ingest.uploads import upload_message
from graphtap.ingest.workspace import Progress, Workspace
from graphtap.protocol import frames
from graphtap.protocol.inputs import NODE

FLAGS = "undirected", "coalesce", "add_reverse", "reverse_of"
GRAPH_OPTIONS = *FLAGS, "first_id", "on_missing", "allow_missing", "memory_limit"


class Loaded(NamedTuple):
    arguments: dict[str, Any]
    notes: list[str]
    manifest: Callable[[], str]  # A `graph.toml` that says all that was found out.


def _lone_path(given: Any) -> Path | None:
    only = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
    return Path(only).expanduser() if is_path(only) else None


def _absolute(table: Any) -> Any:
    if isinstance(table, list | tuple):
        paths = [_absolute(each) for each in table]
        return paths[0] if len(paths) == 1 else paths
    return Path(table).expanduser().absolute() if is_path(table) else table


def _sections(tables: Tables) -> tuple[Any, dict[str, Any]]:
    edges = {t.kind: replace(t.declared, table=_absolute(t.declared.table)) for t in tables.edges}
    nodes: dict[str, Any] = {}
    for own in tables.nodes:
        table, declared = own.opened.table, own.opened.declared
        is_one = sum(other.opened.declared.table is declared.table for other in tables.nodes) == 1
        paths = declared.table if is_one else [part.label for part in table.parts]
        declared = replace(declared, table=_absolute(paths))
        if own.feature:
            declared = replace(declared, features={own.feature: own.opened.free()}, keep=None)
        nodes.setdefault(own.node_type, []).append(declared)
    nodes = {name: own[0] if len(own) == 1 else own for name, own in nodes.items()}
    features: dict[str, Any] = {}
    for (node_type, name), paths in tables.files.items():
        features.setdefault(node_type, {})[name] = _absolute(paths)
    members = tables.members and replace(
        tables.members.declared, table=_absolute(tables.members.declared.table)
    )
    by_type = {"nodes": nodes, "features": features}
    if tables.typed:
        return edges or None, {n: own or None for n, own in by_type.items()} | {"members": members}
    sections = {name: own.get(NODE) for name, own in by_type.items()}
    return next(iter(edges.values())), sections | {"members": members}


def _whole_graph(workspace: Workspace, path: Path, given: dict[str, Any]) -> dict[str, Any] | None:
    """From a file or folder that holds nodes and edges alike, if it is one."""
    edges = folders.edge_file(path) if path.is_dir() else None
    suffix = suffix_of(path) if path.is_file() else None
    if not edges and suffix not in networkx.SUFFIXES:
        return None
    if others := [name for name, value in given.items() if value and name not in GRAPH_OPTIONS]:
        raise fault(
            path, f"it is read alone, without {others[0]}=. Add columns with with_node_data."
        )
    if edges:
        return folders.read_folder(workspace, edges)
    return networkx.read_graph_file(path, unpacked(workspace, path), str(suffix))


def resolved(
    edges: Any, given: dict[str, Any]
) -> tuple[Any, Path | None, dict[str, Any], LoadOptions]:
    """With what a `graph.toml` says. The path is that of the edges, if they have just one."""
    if (path := _lone_path(edges)) and (path / manifest.NAME).is_file():
        path /= manifest.NAME
    if path and path.suffix.lower() == ".toml":
        edges, stored = manifest.read(path)
        given = stored | {name: value for name, value in given.items() if value is not None}
        path = _lone_path(edges)
    options = checked(LoadOptions, given)
    options.key = options.key or options.node_id
    return edges, path, given, options


@contextmanager
def reading(
    edges: Any,
    given: dict[str, Any],
    progress: Progress | None = None,
    folder: Path | None = None,
    is_strict: bool = False,
) -> Iterator[Loaded]:
    """The arguments are read from temporary files, which last as long as this context."""
    edges, path, given, options = resolved(edges, given)
    limit = cast(int | None, options.memory_limit)
    with Workspace(limit, folder, progress, is_strict) as workspace:
        tables, arguments = None, path and _whole_graph(workspace, path, given)
        if not arguments:
            tables = open_tables(workspace, edges, options)
            arguments = assemble(workspace, tables, options)

        def describe() -> str:
            own, sections = _sections(tables) if tables else (_absolute(path), {})
            chosen = {name: getattr(options, name) for name in GRAPH_OPTIONS}
            chosen = {n: v for n, v in chosen.items() if v is not False or n == "undirected"}
            return manifest.write(own, chosen | sections)

        flags = {name: value for name in FLAGS if (value := getattr(options, name))}
        yield Loaded(arguments | flags, workspace.notes, describe)


def read_message(
    path: str,
    given: dict[str, Any],
    folder: Path,
    limit: int,
    allocator: Callable[[int], Any],
    progress: Progress,
) -> frames.Message:
    """The upload that `load_graph` would send, as the server would receive it.

    `allocator` gives what allocates the arrays of an upload of some size.
    """
    with reading(path, given, progress, folder, is_strict=True) as loaded:
        layout = frames.Layout(upload_message(**loaded.arguments), partial(progress, "sending"))
        if layout.size > limit:
            raise frames.body_too_large(limit, "max_graph_bytes")
        reader = frames.Reader(limit, "max_graph_bytes", layout.size, allocator(layout.size))
        for piece in layout:
            reader.feed(bytes(piece))
        return reader.finish()
