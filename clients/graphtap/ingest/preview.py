"""What an upload would store, without a server."""

from typing import Any

from graphtap.ingest.uploads import by_only_type
from graphtap.protocol.directions import directions_of
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import split_edge_type, type_name
from graphtap.protocol.schema import Column, Schema, TypeSchema
from graphtap.protocol.times import DATES


def _columns(data: Message) -> dict[str, Column]:
    found = {}
    for name, column in sorted(data.items(), key=lambda item: item[0]):
        parts: Any = column if isinstance(column, dict) else {}
        rows = parts.get("codes", parts.get(DATES, column))
        kinds = {"categorical": "codes" in parts, "datetime": DATES in parts}
        found[name] = Column(dtype=rows.dtype.name, shape=rows.shape[1:], **kinds)
    return found


def schema_of(upload: Message) -> Schema:
    """Edges are counted before `coalesce`, and only the reverses that are made are known."""
    graph = upload
    if not (typed := "edges" in upload):
        given = upload | {"edges": (upload["src"], upload["dst"])}
        given.setdefault("num_nodes", int(upload.get("member_offsets", [0])[-1]))
        graph = by_only_type(given)
    nodes = {}
    for name, count in sorted(graph["num_nodes"].items()):
        columns = _columns(graph["node_data"].get(name, {}))
        nodes[name] = TypeSchema(count=count, columns=columns, has_keys=name in graph["keys"])
    kinds, edges = {split_edge_type(name): name for name in graph["edges"]}, {}
    foreign_keys = set(map(split_edge_type, upload.get("foreign_keys", ())))
    flags = upload.get("undirected", False), upload.get("add_reverse", False)
    undirected, reverses = directions_of(kinds, foreign_keys, *flags)
    for kind, name in kinds.items():
        count, columns = (
            graph["edges"][name][0].shape[0],
            _columns(graph["edge_data"].get(name, {})),
        )
        edges[name] = TypeSchema(count=count, columns=columns, undirected=kind in undirected)
    for kind, reverse in reverses.items():
        name = kinds[kind]
        edges[type_name(reverse)] = edges[name].model_copy(update={"reverse_of": name})
    members = None
    if "member_offsets" in upload:
        columns = _columns(upload.get("member_data", {}))
        members = TypeSchema(count=len(upload["member_offsets"]) - 1, columns=columns)
    return Schema(typed=typed, nodes=nodes, edges=edges, members=members)
