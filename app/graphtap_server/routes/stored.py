"""Look-ups in a stored graph."""

from graphtap.protocol import requests
from graphtap.protocol.frames import Message
from graphtap_kernels.checks import check_ids
from graphtap_kernels.gather import pending_take
from graphtap_kernels.graph import Graph, column
from graphtap_server.operations import operation
from graphtap_server.settings import Settings


@operation({"name": "x", "ids": [2, 0]})
def take(graph: Graph, request: requests.Take, settings: Settings) -> Message:
    """Rows of a node column or an edge column, as `values`."""
    items = graph.items(request.on, request.type)
    table = column(items.data, request.name, request.on[:-1])
    ids = graph.device.upload(check_ids("ids", request.ids, items.count, request.on))
    return {"values": pending_take(graph.device, table, ids)}
