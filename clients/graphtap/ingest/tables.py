"""Opening what a load names, and settling each column's role. No table is read through here."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from graphtap.ingest import arrays, roles
from graphtap.ingest.columns import BY_COLUMN, Opened
from graphtap.ingest.declared import Declared, Edges, LoadOptions, Members, Nodes, checked
from graphtap.ingest.faults import fault, run_all
from graphtap.ingest.layout import Expected
from graphtap.ingest.sources import File, items_of, open_parts, suffix_of
from graphtap.ingest.table import Part, Table
from graphtap.ingest.workspace import Workspace
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.inputs import NODE, ORDINARY, Triple, as_mapping, split_edge_type, type_name

Declaration = TypeVar("Declaration", bound=Declared)


@dataclass
class EdgeTable:
    kind: Triple
    declared: Edges
    content: Opened | arrays.EdgeArrays


@dataclass
class NodeTable:
    node_type: str
    opened: Opened
    feature: str | None = None  # Its columns together are this feature.


@dataclass
class Tables:
    typed: bool
    edges: list[EdgeTable] = field(default_factory=list)
    nodes: list[NodeTable] = field(default_factory=list)
    files: dict[tuple[str, str], list[Path]] = field(default_factory=dict)  # By type and feature.
    members: Opened | None = None

    @property
    def opened(self) -> list[Opened]:
        found = [*(t.content for t in self.edges), *(t.opened for t in self.nodes), self.members]
        return [each for each in found if isinstance(each, Opened)]


def _paths(given: Any, suffixes: tuple[str, ...]) -> list[Path] | None:
    """If the files are all of these kinds."""
    items = items_of(given)
    paths = [i.path for i in items if isinstance(i, File) and suffix_of(i.path) in suffixes]
    if paths and len(paths) < len(items):
        raise fault(paths[0], "only tables can be joined with other tables.")
    return paths or None


class _Opener:
    def __init__(
        self, workspace: Workspace, options: LoadOptions, typed: bool, has_edges: bool
    ) -> None:
        self._workspace, self._options, self._has_edges = workspace, options, has_edges
        self.tables = Tables(typed)

    def _declared(self, kind: type[Declaration], given: Any) -> Declaration:
        if isinstance(given, Declared) and not isinstance(given, kind):
            raise InvalidRequest(f"Expected {kind.__name__}(...), got {type(given).__name__}(...).")
        own = checked(kind, vars(given) if isinstance(given, kind) else {"table": given})
        # Those that name columns are matched table by table, and features are files.
        apart = {*BY_COLUMN, "time", "features"}
        apart |= {"columns", "header"} if kind is not Edges and self._has_edges else set()
        names = {each.name for each in fields(kind)} & vars(self._options).keys() - apart
        defaults = {n: getattr(self._options, n) for n in names if getattr(own, n) is None}
        return replace(own, **defaults)

    def _parts(self, declared: Declared, expected: Expected) -> list[Part]:
        options = replace(declared, drop=declared.drop or self._options.drop)
        return open_parts(self._workspace, declared.table, options, expected)

    def _opened(self, parts: list[Part], declared: Declared) -> Opened:
        return Opened(self._workspace, Table(parts), declared, self._options)

    def edges(self, kind: Triple | None, given: Any) -> None:
        declared, workspace = self._declared(Edges, given), self._workspace
        if paths := _paths(declared.table, arrays.SUFFIXES):
            if len(paths) > 1:
                raise InvalidRequest("Only tables can be joined from several files.")
            for option in (*BY_COLUMN, "time", "features"):
                if getattr(declared, option) is not None:
                    raise fault(paths[0], f"it holds arrays, and {option}= is for tables.")
            content = arrays.read_edges(workspace, paths[0], declared)
            self.tables.edges.append(EdgeTable(kind or ORDINARY, declared, content))
            return
        expected = roles.expect_edges(declared, kind[::2] if kind else ("", ""))
        parts = self._parts(declared, expected)
        for part in () if declared.columns else parts:
            is_bare = part.header == "none" and len(part.names) <= len(roles.KONECT)
            if is_bare and roles.konect_kind(part):
                part.names = list(roles.KONECT[: len(part.names)])
        opened = self._opened(parts, declared)
        source, target, relation, types = roles.find_ends(opened.table, declared, kind)
        if types:
            kind, self.tables.typed = (types[0], ORDINARY[1], types[1]), True
        opened.used |= {source, target, relation or source}
        opened.declared = replace(
            opened.declared, source=source, target=target, relation=relation or False
        )
        self.tables.edges.append(EdgeTable(kind or ORDINARY, opened.declared, opened))
        note = f"{opened.table.label}: source {source!r}, target {target!r}"
        workspace.notes.append(note + (f", relation {relation!r}" if relation else ""))

    def nodes(self, node_type: str, given: Any, feature: str | None = None) -> None:
        """Files with the same columns are parts of one table. Others are joined by their keys."""
        declared, alike = self._declared(Nodes, given), dict[Any, list[Part]]()
        expected = roles.expect_nodes(declared.key, declared.columns, node_type)
        for part in self._parts(declared, expected):
            is_one = feature or isinstance(given, Nodes)
            alike.setdefault(is_one or frozenset(map(str.lower, part.names)), []).append(part)
        for parts in alike.values():
            opened = self._opened(parts, declared)
            table, has_names = opened.table, bool(declared.columns)
            key = roles.find_key(table, declared.key, node_type, has_names)
            links = {roles.named(table, n, "links"): to for n, to in (declared.links or {}).items()}
            opened.declared = replace(opened.declared, key=key, links=links or None)
            opened.used |= {key, *links}
            self.tables.nodes.append(NodeTable(node_type, opened, feature))
            self._workspace.notes.append(f"{table.label}: joined by {key!r}")

    def features(self, node_type: str, name: str, given: Any) -> None:
        paths = None if isinstance(given, Nodes) else _paths(given, (*arrays.SUFFIXES, ".json"))
        if paths:
            self.tables.files[node_type, name] = paths
        else:
            self.nodes(node_type, given, name)

    def members(self, given: Any) -> None:
        declared = self._declared(Members, given)
        expected = Expected(lambda cells: bool(roles.matches(cells, declared.size)), is_needed=True)
        opened = self._opened(self._parts(declared, expected), declared)
        opened.declared.size = roles.named(opened.table, declared.size, "size")
        opened.used.add(opened.declared.size)
        self.tables.members = opened


def _separately(given: Any) -> list[Any]:
    """Each declared table, after the bare ones together."""
    items = list(given) if isinstance(given, list | tuple) else [given]
    bare = [item for item in items if not isinstance(item, Declared | None)]
    return [bare] * bool(bare) + [item for item in items if isinstance(item, Declared)]


def _settle_direction(tables: Tables, options: LoadOptions) -> None:
    opened = [t.content.table for t in tables.edges if isinstance(t.content, Opened)]
    symmetric = [table for table in opened if roles.konect_kind(table.first) == "sym"]
    if symmetric and options.undirected is None:
        if len(symmetric) < len(tables.edges):
            raise fault(
                symmetric[0].label,
                "'% sym' says that it is undirected, but the other tables do not. Say which the "
                "graph is, with undirected=True or undirected=False.",
            )
        options.undirected = True


def _check_names(tables: Tables, options: LoadOptions, declared: set[str], known: set[str]) -> None:
    """A misspelt name would otherwise be passed over."""
    linked = {to for t in tables.nodes for to in (t.opened.declared.links or {}).values()}
    ends = {name for table in tables.edges for name in table.kind[::2]} | known
    given = {table.node_type for table in tables.nodes} | {name for name, _ in tables.files}
    if not tables.typed and linked:
        raise InvalidRequest("links= makes edge types, so give nodes= by type: {type: Nodes(...)}.")
    for name in given - ends - linked - declared:
        raise InvalidRequest(
            f"No edge type has the node type {name!r}, only {sorted(ends | linked)}."
        )
    for name in linked - given - ends if options.on_missing != "add" else ():
        raise InvalidRequest(
            f"links= leads to {name!r}, but the node types are {sorted(given | ends)}. Give it a "
            "table, or pass on_missing='add' to make it of the keys alone."
        )
    found = {name for opened in tables.opened for name in opened.inherited}
    for option in (*BY_COLUMN, "time"):
        names = getattr(options, option) or ()
        for name in {names} - found if isinstance(names, str) else set(names) - found:
            raise InvalidRequest(
                f"{option}= names {name!r}, but no table that it holds for has that column."
            )


def open_tables(
    workspace: Workspace, edges: Any, options: LoadOptions, known_types: Iterable[str] = ()
) -> Tables:
    """`known_types` are node types that a graph has already."""
    typed = isinstance(edges, Mapping) or (edges is None and isinstance(options.nodes, Mapping))
    opener = _Opener(workspace, options, typed, edges is not None)
    if edges is None and options.nodes is None:
        raise InvalidRequest("Give at least one table of edges, or node tables with links=.")
    steps: list[Callable[[], None]] = []
    if typed:
        for name, given in (edges or {}).items():
            if not all(kind := split_edge_type(type_name(name))):
                raise InvalidRequest(f"An edge type is (src, relation, dst), got {name!r}.")
            steps.append(partial(opener.edges, kind, given))
    elif edges is not None:
        steps.append(partial(opener.edges, None, edges))
    by_type = typed or isinstance(options.nodes, Mapping)
    nodes = (
        as_mapping("nodes", options.nodes, "{type: table}") if by_type else {NODE: options.nodes}
    )
    features = as_mapping(
        "features", options.features, "{type: {'x': file}}" if by_type else "{'x': file}"
    )
    steps += [
        partial(opener.nodes, name, each)
        for name, given in nodes.items()
        for each in _separately(given)
    ]
    for node_type, files in (features if by_type else {NODE: features}).items():
        by_name = as_mapping("features", files, "{'x': file}")
        steps += [partial(opener.features, node_type, *item) for item in by_name.items()]
    if options.members is not None:
        steps.append(partial(opener.members, options.members))
    run_all(steps)
    declared = {
        n for n, own in nodes.items() if any(isinstance(t, Nodes) for t in _separately(own))
    }
    _check_names(opener.tables, options, declared if typed else set(), set(known_types))
    _settle_direction(opener.tables, options)
    return opener.tables
