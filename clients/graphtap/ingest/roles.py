"""What a table's columns are for. A name decides only where it has one reading."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from graphtap.ingest.declared import Edges
from graphtap.ingest.faults import fault
from graphtap.ingest.layout import SAY_HEADER, Expected, is_date
from graphtap.ingest.table import Part, Table
from graphtap.protocol.errors import InvalidRequest

# For sources, then targets. The plain names come first, and win over the others.
PLAIN = (
    {"source", "src", "from", "startid"},
    {"target", "dst", "to", "destination", "dest", "endid"},
)
OTHERS = (
    {"head", "subject", "origin", "u", "i", "row", "1"},
    {"tail", "object", "v", "j", "col", "2"},
)
SPANS = {"start"}, {"end"}  # Beside other columns these may be times.
MEASURES = {"w", "weight", "time", "timestamp", "rating"}
RELATIONS, KEYS = {"relation", "rel", "predicate"}, {"", "key", "vertex"}
# Names for the two ends of one kind of thing, as `_thing` cuts them.
KIN = [
    set(names.split())
    for names in (
        "a b", "x y", "u v", "i j", "row col", "head tail", "subject object", "left right",
        "first second", "parent child", "send receiv recipient", "winn los", "user person friend",
    )
]  # fmt: skip
KONECT = "source", "target", "weight", "time"
TYPED = "{(SOURCE_TYPE, RELATION, TARGET_TYPE): table}"


class Ends(NamedTuple):
    source: str
    target: str
    relation: str | None
    types: tuple[str, str] | None = None  # If the table itself names two.


def plain_name(name: str) -> str:
    """Without the marks of SNAP (`# a`), Gremlin (`~id`, `dist:int`) and Neo4j (`:TYPE`)."""
    name = re.sub(r"(?i):(int|long|float|double|string|bool|boolean|date)$", "", name.strip())
    return name.lstrip("#%~: ") or name


def _neo4j(name: str) -> tuple[str, str | None] | None:
    """The role and the id space of `:START_ID(Person)`, `:END_ID` or `personId:ID`."""
    found = re.fullmatch(r"(?:.*:)?(START_ID|END_ID|ID)(?:\((.+)\))?", name)
    return found and (found[1], found[2])


def _stem(name: str) -> str | None:
    """`FromNodeId` is `from`, and `id_1` is `1`."""
    mark = _neo4j(name)
    squeezed = re.sub(r"[\s_.-]", "", (mark[0] if mark else plain_name(name)).lower())
    if re.fullmatch("(start|end)(node|id|nodeid)", squeezed):
        return re.sub("(node)?(id)?$", "", squeezed) + "id"
    return (
        re.sub("^(node|id)|(node)?(id)?$", "", squeezed) if re.search("[a-z]", squeezed) else None
    )


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", plain_name(name)).lower())


def _is_of_type(name: str, node_type: str) -> bool:
    own = "".join(_words(node_type))
    forms = {own, own.removesuffix("s")} - {""}
    return "".join(_words(name)) in {
        form + ending for form in forms for ending in ("", "id", "key")
    }


def matches(names: Sequence[str], given: str) -> list[str]:
    for spell in (str, plain_name, lambda name: plain_name(name).lower()):
        if found := [name for name in names if spell(name) == spell(given)]:
            return found
    return []


def named(table: Table, given: str, option: str) -> str:
    if len(found := matches(table.names, given)) != 1:
        raise fault(table.label, f"{option}= names {given!r}, but the columns are {table.names}.")
    return found[0]


def _candidates(names: Sequence[str], side: int, types: Sequence[str]) -> list[str]:
    is_pair, own = len(names) == 2, types[side] if types[0] != types[1] else ""
    for test in (
        lambda name: _stem(name) in PLAIN[side],
        lambda name: _is_of_type(name, own),
        lambda name: _stem(name) in OTHERS[side] | (SPANS[side] if is_pair else set()),
        lambda name: is_pair and bool(PLAIN[side] & set(_words(name))),
    ):
        if found := list(filter(test, names)):
            return found
    return []


def usual_ends(names: Sequence[str]) -> list[str | None]:
    found = [_candidates(names, side, ("", "")) for side in range(2)]
    return [each[0] if len(each) == 1 else None for each in found]


def _equals_columns(cells: list[str], columns: Sequence[str] | None) -> bool:
    return [plain_name(cell).lower() for cell in cells] == [name.lower() for name in columns or ()]


def expect_edges(declared: Edges, types: Sequence[str]) -> Expected:
    def is_header(cells: list[str]) -> bool:
        given = (None, None) if declared.columns else (declared.source, declared.target)
        one, other = (
            _candidates(cells, side, types) if name is None else matches(cells, name)
            for side, name in enumerate(given)
        )
        return bool(one and other and one != other) or _equals_columns(cells, declared.columns)

    return Expected(is_header)


def _key_candidates(names: Sequence[str], node_type: str) -> list[str]:
    usual = [name for name in names if _stem(name) in KEYS]
    own = [name for name in names if name not in usual and _is_of_type(name, node_type)]
    return usual or [name for name in own if _words(name)[-1:] == ["id"]] or own


def expect_nodes(key: str | None, columns: Sequence[str] | None, node_type: str) -> Expected:
    def is_header(cells: list[str]) -> bool:
        if key is not None and not columns:
            return bool(matches(cells, key))
        is_row = len(list(filter(None, cells))) > 1
        return (is_row and bool(_key_candidates(cells, node_type))) or _equals_columns(
            cells, columns
        )

    return Expected(is_header, is_needed=not columns)


def find_key(table: Table, key: str | None, node_type: str, has_names: bool) -> str:
    if not has_names and table.first.header == "none":
        raise fault(
            table.label,
            f"there is no header, and the first row is {table.first.first_row}. Name its columns "
            "with Nodes(table, columns=['id', ...]).",
        )
    if table.first.header == "unlikely":
        problem = f"the first row, {table.first.first_row}, could be a header or a node."
        raise fault(table.label, f"{problem} {SAY_HEADER}")
    if key is not None:
        return named(table, key, "key")
    if len(found := _key_candidates(table.names, node_type)) != 1:
        raise fault(
            table.label,
            f"the columns are {table.names}. Name the nodes' keys with Nodes(table, key=...), or "
            "for every table with node_id=.",
        )
    return found[0]


def konect_kind(part: Part) -> str | None:
    """KONECT's first line says whether a file is bipartite, symmetric or neither."""
    found = re.match(r"%\s*(bip|sym|asym)\s+\w+$", next(iter(part.comments), ""))
    return found and found[1]


def _unnamed_ends(table: Table, one_type: bool) -> InvalidRequest:
    names, first = table.names, table.first.first_row
    if len(names) < 2:
        problem = f"there is only one column, starting with {first}. "
        problem += "If it has a separator, give it with delimiter=."
    elif table.first.header in ("none", "unlikely") and names[0] == "column0":
        problem = (
            f"there is no header, and the first row is {first}. Name its columns with columns=, "
            "such as source,target,weight or head,relation,tail."
        )
    else:
        one, other = (names[1:] if names[0] == "column0" and names[2:] else names)[:2]
        example = f"source={one!r}, target={other!r}"
        problem = (
            f"the columns are {names}. Name the ends with source= and target=, as in {example}."
        )
        problem += one_type * (
            " Alone, those make one id space. For two kinds of node also give {edge_type: file}, "
            f"as in {TYPED}."
        )
    return fault(table.label, problem)


def _thing(name: str) -> str:
    """What a name speaks of: `follow` for `follower_id` and `followee`, `user` for `from_user`."""
    ignored = {"id", "key", "node", "index", "idx", "column"}.union(*PLAIN, *SPANS)
    words = [re.sub("(?<=...)id$", "", word) for word in _words(name) if word not in ignored]
    if len(words) > 1:
        words = [word for word in words if len(word) > 1]
    return re.sub("(?<=...)(er|or|ee|ing|ed)$", "", "".join(words))


def _are_two_kinds(table: Table, ends: list[str]) -> bool:
    """Whether the ends' names speak of different things, whose ids could collide."""
    one, other = map(_thing, ends)
    if not (one and other) or one == other or any({one, other} <= kin for kin in KIN):
        return False
    first = dict(zip(table.names, table.first.first_row, strict=False))
    are_numbers = all(
        first.get(n, "").isdigit() or pa.types.is_integer(table.type(n)) for n in ends
    )
    return are_numbers or all(name.lower().endswith("id") for name in ends)


def _types_in(table: Table, ends: list[str], kind: Sequence[str] | None) -> tuple[str, str] | None:
    """Neo4j's id spaces are node types."""
    one, other = ((_neo4j(name) or ("", None))[1] for name in ends)
    if one is None or other is None or one == other:
        return None
    if kind and (
        kind[0] == kind[2] or (one.lower(), other.lower()) == (kind[2].lower(), kind[0].lower())
    ):
        raise fault(table.label, f"its edges run from {one} to {other}, unlike {':'.join(kind)}.")
    return None if kind else (one, other)


def find_ends(table: Table, declared: Edges, kind: Sequence[str] | None) -> Ends:
    """`kind` is the table's edge type, if it was given one."""
    names, given = table.names, (declared.source, declared.target)
    own = kind[::2] if kind else ("", "")
    found = [
        _candidates(names, side, own) if name is None else [named(table, name, option)]
        for side, (name, option) in enumerate(zip(given, ("source", "target"), strict=True))
    ]
    if len(names) == 2:
        found[0] = found[0] or [name for name in names if name not in found[1]][:1]
        found[1] = found[1] or [name for name in names if name not in found[0]]
    if any(len(each) != 1 for each in found) or found[0] == found[1]:
        raise _unnamed_ends(table, not kind)
    ends, first = [each[0] for each in found], dict(zip(names, table.first.first_row, strict=False))
    are_times = all(is_date(first.get(n, "")) or pa.types.is_temporal(table.type(n)) for n in ends)
    types, is_guess = _types_in(table, ends, kind), given == (None, None)
    if is_guess and (
        (are_times and len(names) > 2)
        or any(_stem(name) in MEASURES for name in ends)
        or (not kind and not types and _are_two_kinds(table, ends))
    ):
        raise _unnamed_ends(table, not kind)
    if konect_kind(table.first) == "bip" and (not kind or kind[0] == kind[2]):
        way = f"Give {{edge_type: file}}, as in {TYPED}."
        raise fault(table.label, f"'% bip' says that it joins two kinds of node. {way}")
    relations = [name for name in names if _stem(name) in RELATIONS and name not in ends]
    if isinstance(declared.relation, str):
        relations = [named(table, declared.relation, "relation")]
    elif declared.relation is False:
        relations = []
    elif len(relations) > 1:
        raise fault(
            table.label, f"{relations} could each be the relation. Name one with relation=."
        )
    return Ends(ends[0], ends[1], next(iter(relations), None), types)


def is_plain_header(ends: Sequence[str]) -> bool:
    return all(_stem(name) in own for name, own in zip(ends, PLAIN, strict=True))
