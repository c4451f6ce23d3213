"""graphtap: GNN mini-batches from a graph-sampling server."""

from graphtap.batch import Batch, Block
from graphtap.changes import Changes
from graphtap.client import Client, connect
from graphtap.embedded import local
from graphtap.graph import Graph
from graphtap.ingest.declared import Edges, Members, Nodes
from graphtap.loader import Loader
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
    "Unauthorized",
    "Unavailable",
    "VersionGone",
    "connect",
    "local",
]
