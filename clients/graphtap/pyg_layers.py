"""PyG's `Data` and `HeteroData`, with `layers()`."""

from functools import partial
from typing import Any

from torch_geometric.data import Data, HeteroData

from graphtap.layers import (
    ORDINARY,
    LayerFormat,
    Layering,
    Triple,
    as_given,
    check_format,
    cut_layers,
)
from graphtap.protocol.errors import InvalidRequest
from graphtap.tensors import Move, sparse_csr, unmoved


class LayerMaker:
    """Keeps the layers that it made last, for as long as the batch has the same tensors."""

    def __init__(
        self, layering: Layering, columns: dict[Triple, list[str]], format: LayerFormat
    ) -> None:
        self._layering, self._columns, self._format = layering, columns, format
        self._made: tuple[LayerFormat, list[Any], list[Any]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LayerMaker, (self._layering, self._columns, self._format)

    def layers(self, data: Any, format: LayerFormat | None, keep: Move = unmoved) -> list[Any]:
        check_format(format := self._format if format is None else format)
        if is_typed := isinstance(data, HeteroData):
            nodes, stores = dict(data.node_items()), dict(data.edge_items())
        else:
            nodes, stores = {ORDINARY[0]: data}, {ORDINARY: data}
        edges = {
            kind: {
                "edge_index": store.edge_index,
                "num_sampled_edges": store.num_sampled_edges,
                "e_id": getattr(store, "e_id", None),
                "edge_data": {name: store[name] for name in names if name in store},
            }
            for kind, names in self._columns.items()
            if (store := stores.get(kind)) is not None
        }
        sources = [
            each
            for own in edges.values()
            for each in (own["edge_index"], own["e_id"], *own["edge_data"].values())
        ]
        made = self._made
        if not made or made[0] != format or [*map(id, made[1])] != [*map(id, sources)]:
            counts = {node_type: store.num_sampled_nodes for node_type, store in nodes.items()}
            convert = partial(sparse_csr, keep=keep) if format == "csr" else None
            layers = as_given(cut_layers(counts, edges, self._layering, convert), is_typed)
            made = self._made = format, sources, layers
        return list(made[2])


class _Layered:
    def layers(self, format: LayerFormat | None = None) -> list[Any]:
        """As `Batch.layers`, in tensors on this batch's device. CSR is `torch.sparse_csr`."""
        if (maker := getattr(self, "_layer_maker", None)) is None:
            raise InvalidRequest("Only a batch as it was sampled has layers, and this one is not.")
        layers: list[Any] = maker.layers(self, format)
        return layers


class LayeredData(_Layered, Data):  # type: ignore[misc]
    pass


class LayeredHeteroData(_Layered, HeteroData):  # type: ignore[misc]
    pass
