"""PyG's `Data` and `HeteroData`, with `layers()`."""

from functools import partial
from typing import Any

from torch_geometric.data import Data, HeteroData

from graphtap.layers import AS_SAMPLED, LayerFormat, Layering, LayerMaker, as_given
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import NODE, ORDINARY, Triple
from graphtap.tensors import Move, sparse_csr, unmoved


def give_layers(
    data: Any,
    layering: Layering,
    columns: dict[Triple, list[str]],
    format: LayerFormat | None,
    keep: Move,
) -> None:
    """To a batch as it was sampled, with these edge columns. With a `format` they are made now."""
    data._edge_columns, data._layer_maker = columns, LayerMaker(layering, format)
    data._layer_maker.trust(_edges_of(data))
    if format:
        _layers_of(data, format, keep)


def _edges_of(data: Any) -> dict[Triple, Message]:
    stores = dict(data.edge_items()) if isinstance(data, HeteroData) else {ORDINARY: data._store}
    edges = {}
    for kind, store in stores.items():
        if ("edge_index" in store) != (kind in data._edge_columns):
            raise InvalidRequest(f"The edges of {kind} were added or taken away. {AS_SAMPLED}")
        if "edge_index" in store:
            own = {name: store.get(name) for name in ("edge_index", "num_sampled_edges", "e_id")}
            columns = {name: store[name] for name in data._edge_columns[kind] if name in store}
            edges[kind] = own | {"edge_data": columns}
    return edges


def _layers_of(data: Any, format: LayerFormat | None, keep: Move = unmoved) -> list[Any]:
    is_typed = isinstance(data, HeteroData)
    nodes = data.node_items() if is_typed else [(NODE, data)]
    counts = {node_type: store.num_sampled_nodes for node_type, store in nodes}
    to_csr = partial(sparse_csr, keep=keep)
    return as_given(data._layer_maker.layers(counts, _edges_of(data), format, to_csr), is_typed)


class _Layered:
    def layers(self, format: LayerFormat | None = None) -> list[Any]:
        """As `Batch.layers`, in tensors on this batch's device. CSR is `torch.sparse_csr`."""
        if not hasattr(self, "_layer_maker"):
            raise InvalidRequest("Only a batch as it was sampled has layers, and this one is not.")
        return _layers_of(self, format)


class LayeredData(_Layered, Data):  # type: ignore[misc]
    @property
    def layers(self) -> Any:
        """A column of that name comes first."""
        return self._store["layers"] if "layers" in self._store else super().layers


class LayeredHeteroData(_Layered, HeteroData):  # type: ignore[misc]
    pass
