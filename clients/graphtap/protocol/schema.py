"""What the server says about itself and its graphs."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Folder = Annotated[str, Field(description="Equal on servers that share a data folder.")]
Version = Annotated[str, Field(description="The version's name, which requests can pin.")]
KeyKind = Literal["integers", "text"]


class Reply(BaseModel):
    model_config = ConfigDict(defer_build=True, frozen=True)


class Column(Reply):
    dtype: str = Field(description="NumPy's name for the type of its items.")
    shape: tuple[int, ...] = Field(description="The shape of one row.")
    categorical: bool = Field(default=False, description="It is text, held as codes.")
    datetime: bool = Field(default=False, description="It is dates, held as Unix seconds.")
    derived: bool = Field(default=False, description="`propagate` computed it from edges.")


class TypeSchema(Reply):
    count: int = Field(description="How many ids have been used.")
    removed: int = Field(default=0, description="How many of those have been removed.")
    columns: dict[str, Column] = Field(description="Its columns, by name.")
    has_keys: bool = Field(default=False, description="Its nodes have keys besides their ids.")
    key_kind: KeyKind | None = Field(
        default=None, description="What its nodes' keys or ids are, if it has had any nodes."
    )
    undirected: bool = Field(default=False, description="Each edge also runs back.")
    reverse_of: str | None = Field(default=None, description="The edge type it holds backwards.")
    is_made: bool = Field(
        default=False, description="graphtap made it as that reverse, so it shares ids and columns."
    )
    foreign_key: bool = Field(default=False, description="Its edges are their source's own.")


class Schema(Reply):
    """An ordinary graph has the node type `node` and the edge type `node:edge:node`."""

    typed: bool = Field(description="It was made with node types and edge types.")
    nodes: dict[str, TypeSchema] = Field(description="The node types, by name.")
    edges: dict[str, TypeSchema] = Field(description="The edge types, as `src:relation:dst`.")
    members: TypeSchema | None = Field(default=None, description="In a collection, its members.")


class ArrayPlace(Reply):
    name: str = Field(description="Such as `nodes/paper/data/x`.")
    bytes: int = Field(description="The array's size.")
    gpu_bytes: int = Field(description="How much of it is on the GPU.")
    host: str | None = Field(
        description="Where the whole is, unless on the GPU: `memory`, `mapped` or `shards`."
    )


class GraphInfo(Schema):
    name: str = Field(description="The graph's name.")
    version: Version
    num_nodes: int = Field(description="The node ids used, in all types.")
    num_edges: int = Field(description="The edges that can be drawn, of all types.")
    bytes: int = Field(description="The size of all its arrays.")
    placement: str = Field(
        description="The device's name, `shards`, or `mapped` if it is served from its files."
    )
    arrays: list[ArrayPlace] = Field(default=[], description="Each array's size and place.")
    declared_reverses: dict[str, str | None] = Field(
        default={}, description="`reverse_of`, as the upload gave it."
    )
    dropped_columns: list[str] = Field(
        default=[], description="In an upload's reply: those that only the last version had."
    )


class Summary(Reply):
    self_loops: int
    duplicates: int  # Edges that repeat an earlier one's type, source and destination.
    isolated: int
    max_in_degree: int
    in_degree_histogram: list[int]  # Nodes with in-degree 0, 1, 2-3, 4-7 and so on.


class GraphList(Reply):
    graphs: list[GraphInfo] = Field(description="The current version of each graph.")
    damaged: dict[str, str] = Field(description="Stored graphs that cannot be served, and why.")
    changed: dict[str, datetime] = Field(
        default={}, description="When each graph's version became the current one."
    )
    folder: Folder = ""


class HistoryEntry(Reply):
    version: Version
    time: datetime = Field(description="When it was made.")
    who: str | None = Field(description="The token's name, on a server that has tokens.")
    change: str = Field(description="What was done, in words.")
    tags: list[str] = Field(description="The tags that name it.")


class GraphHistory(Reply):
    history: list[HistoryEntry] = Field(description="The versions, newest first.")


class PoolStatus(Reply):
    budget_bytes: int = Field(description="The most that the buffers may take.")
    held_bytes: int = Field(description="What they take now.")
    leased_bytes: int = Field(description="What clients hold as shared memory.")
    idle_bytes: int = Field(description="What waits to be used again.")
    refused_leases: int = Field(description="Replies that could not have shared memory.")


class Status(Reply):
    version: str = Field(description="graphtap's release.")
    pid: int = Field(description="The server's process id.")
    device: str = Field(description="Where the kernels run.")
    threads: int = Field(description="The setting `threads`.")
    folder: Folder = ""
    warm: bool = Field(description="Every usual kernel is compiled, not only plain sampling's.")
    reply_pool: PoolStatus = Field(description="The buffers for large replies.")
    role: str = Field(default="admin", description="The caller's role.")


class Error(Reply):
    code: str = Field(description="The kind of error, such as `invalid_request`.")
    message: str = Field(description="What was wrong, and what to try.")
