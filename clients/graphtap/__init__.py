"""graphtap: GNN mini-batches from a graph-sampling server."""

from graphtap.batch import Batch
from graphtap.changes import Changes
from graphtap.client import AsyncClient, Client, connect, connect_async
from graphtap.embedded import local
from graphtap.graph import AsyncGraph, Graph
from graphtap.ingest.declared import Edges, Members, Nodes
from graphtap.layers import Block, TypedLayer
from graphtap.loader import AsyncLoader, Loader
from graphtap.protocol.errors import (
    AlreadyExists,
    Conflict,
    Damaged,
    DeadlineExceeded,
    GraphtapError,
    InvalidRequest,
    NotFound,
    Overloaded,
    TooLarge,
    Unauthorized,
    Unavailable,
    VersionGone,
)

__all__ = [
    "AlreadyExists",
    "AsyncClient",
    "AsyncGraph",
    "AsyncLoader",
    "Batch",
    "Block",
    "Changes",
    "Client",
    "Conflict",
    "Damaged",
    "DeadlineExceeded",
    "Edges",
    "Graph",
    "GraphtapError",
    "InvalidRequest",
    "Loader",
    "Members",
    "Nodes",
    "NotFound",
    "Overloaded",
    "TooLarge",
    "TypedLayer",
    "Unauthorized",
    "Unavailable",
    "VersionGone",
    "connect",
    "connect_async",
    "local",
]
