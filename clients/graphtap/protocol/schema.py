"""What the server says about itself and its graphs."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict


class Reply(BaseModel):
    model_config = ConfigDict(defer_build=True, frozen=True)


class Column(Reply):
    dtype: str
    shape: tuple[int, ...]  # Of one row.
    categorical: bool = False
    datetime: bool = False  # Held as Unix seconds.
    derived: bool = False  # Computed from edges, by `propagate`.


class TypeSchema(Reply):
    count: int  # Of the ids that have been used.
    removed: int = 0
    columns: dict[str, Column]
    has_keys: bool = False
    undirected: bool = False
    reverse_of: str | None = None  # The edge type that this one holds backwards.
    is_made: bool = False  # By graphtap, as that type's reverse: it shares its ids and columns.
    foreign_key: bool = False


class Schema(Reply):
    """An ordinary graph has the node type `node` and the edge type `node:edge:node`."""

    typed: bool
    nodes: dict[str, TypeSchema]
    edges: dict[str, TypeSchema]
    members: TypeSchema | None = None


class ArrayPlace(Reply):
    name: str  # Such as `nodes/paper/data/x`.
    bytes: int
    gpu_bytes: int
    host: str | None  # Where the whole is kept unless the GPU has it: memory, mapped or shards.


class GraphInfo(Schema):
    name: str
    version: str
    num_nodes: int
    num_edges: int
    bytes: int
    placement: str  # The device's name, "shards", or "mapped" when it is served from its files.
    arrays: list[ArrayPlace] = []
    declared_reverses: dict[str, str | None] = {}  # `reverse_of`, as the upload gave it.
    dropped_columns: list[str] = []  # In an upload's reply: those that only the last version had.


class Summary(Reply):
    self_loops: int
    duplicates: int  # Edges that repeat an earlier one's type, source and destination.
    isolated: int
    max_in_degree: int
    in_degree_histogram: list[int]  # Nodes with in-degree 0, 1, 2-3, 4-7 and so on.


class GraphList(Reply):
    graphs: list[GraphInfo]
    damaged: dict[str, str]  # Stored graphs that cannot be served, and why.
    changed: dict[str, datetime] = {}  # When each graph's version became the current one.
    folder: str = ""  # As in `Status`.


class HistoryEntry(Reply):
    version: str
    time: datetime
    who: str | None  # The token's name, on a server that has tokens.
    change: str
    tags: list[str]


class GraphHistory(Reply):
    history: list[HistoryEntry]


class PoolStatus(Reply):
    budget_bytes: int
    held_bytes: int
    leased_bytes: int
    idle_bytes: int
    refused_leases: int


class Status(Reply):
    version: str
    pid: int
    device: str
    threads: int
    folder: str = ""  # Equal on servers that share a data folder.
    warm: bool  # Every usual kernel is compiled, not only those of plain sampling.
    reply_pool: PoolStatus
    role: str = "admin"  # The caller's.


class Error(Reply):
    code: str
    message: str
