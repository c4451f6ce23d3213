"""A sampled mini-batch."""

from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from graphtap.layers import (
    NO_LAYERS,
    LayerFormat,
    Layering,
    LayerMaker,
    as_given,
    parts_of,
    scipy_csr,
)
from graphtap.layers import Index as Index
from graphtap.padding import Padding
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.batches import PackedEdges, edge_types
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import EdgeType, some_of, type_name

if TYPE_CHECKING:
    import torch
    from scipy.sparse import csr_array

    from graphtap.layers import Layer
    from graphtap.pyg_layers import LayeredData, LayeredHeteroData

Device: TypeAlias = "torch.device | str | int | None"


class Batch:
    """A sampled mini-batch: its nodes, its edges and the columns that were asked for.

    Arrays stay valid for as long as you keep them, and you may write to them.

    In a typed graph, `batch["paper"]` has a node type's attributes and `batch["cites"]` or
    `batch["paper", "cites", "paper"]` an edge type's.
    """

    n_id: Index
    """Global ids: the distinct seeds first, then the other nodes in order of discovery."""
    keys: AnyArray
    """With `return_keys`: for each of `n_id`, its key. Text comes as an array of objects."""
    found: NDArray[np.bool_]
    """With `on_missing="skip"`: for each seed as given, whether the graph has it.

    Whatever else is for each seed covers only those that were found.
    """
    batch_size: int
    """How many of `n_id` are seeds."""
    seed_index: Index
    """For each seed as given, its row in `n_id`."""
    edge_index: Index
    """[2, E] rows of `n_id`: the neighbour, then the node that it was drawn for."""
    num_sampled_nodes: list[int]
    """The number of seeds, then the number of new nodes at each hop."""
    num_sampled_edges: list[int]
    """The number of edges at each hop. With a `subgraph_type` that adds edges, a single count."""
    random_seed: int
    """The seed that it was drawn with. Pass it back to get the same batch."""
    version: str
    """The version of the graph that it was drawn from."""
    node_data: dict[str, AnyArray]
    """The node columns that were asked for, with a row for each of `n_id`."""
    edge_data: dict[str, AnyArray]
    """The edge columns that were asked for, with a row for each edge."""
    seed_data: dict[str, AnyArray]
    """Node columns for the seeds alone, with a row for each of `n_id[:batch_size]`."""
    e_id: Index | None = None
    """With `return_e_id`: each edge's position in the graph's own edge list."""
    batch: Index | None = None
    """With `disjoint`: for each of `n_id`, the position of the seed that reached it.

    From `members`: the position of its member.
    """
    input_id: Index | None = None
    """From a loader: for each seed as given, its position in the loader's ids or mask."""

    is_padding: NDArray[np.bool_]
    """From a loader: for each seed as given, whether it only evens out the ranks."""
    edge_type: tuple[str, str, str]
    """In a batch of links of one type: that type."""
    truncated: bool = False
    """With `max_nodes`: whether a node was turned away."""
    neighbor_data: dict[str, AnyArray]
    """With `pre_aggregate`: for each of `n_id`, its sampled neighbours' rows, reduced."""
    seed_time: AnyArray
    """With `time_attr`: for each seed as given, the time that it sees up to."""
    edge_label_index: Index
    """In a link batch: [2, L] rows of `n_id`, the links as given and then their negatives."""
    num_positives: int
    """In a link batch: how many of `edge_label_index` are links, and not negatives."""
    edge_label: AnyArray
    """For each of `edge_label_index`: a link's label (by default 1), or 0 for a negative."""
    edge_label_time: AnyArray
    """With `time_attr`: for each of `edge_label_index`, the time that it sees up to."""
    edge_label_type: Index
    """With links of many types: each pair's or triplet's type, as its place in `edge_types`."""
    src_index: Index
    """In triplet mode: each link's source, as a row of `n_id`."""
    dst_pos_index: Index
    """In triplet mode: each link's destination, as a row of `n_id`."""
    dst_neg_index: Index
    """In triplet mode: each link's negative destinations, as rows of `n_id`."""
    shared_neg_index: Index
    """With `shared_negatives`, in place of `dst_neg_index`: [n] rows of `n_id`, for all links."""
    shared_neg_mask: NDArray[np.bool_]
    """[links, n]: whether each of `shared_neg_index` counts as a negative of each link."""
    ptr: Index
    """From `members`: the offsets that cut `n_id` into members."""
    member_data: dict[str, AnyArray]
    """From `members`: the columns that were asked for, with a row for each member."""
    node_norm: AnyArray
    """From `saint_loader`: for each of `n_id`, the weight of its loss. It is in `node_data` too."""
    edge_norm: AnyArray
    """From `saint_loader`: for each edge, the weight of its message. It is in `edge_data` too."""
    node_mask: NDArray[np.bool_]
    """With `pad_to`: for each of `n_id`, whether it is real."""
    edge_mask: NDArray[np.bool_]
    """With `pad_to`: for each edge, whether it is real."""
    seed_mask: NDArray[np.bool_]
    """With `pad_to`: for each of `n_id[:batch_size]`, whether it is a seed that is not padding."""
    edge_label_mask: NDArray[np.bool_]
    """With `pad_to`: for each of `edge_label_index`, whether it is not padding."""

    _expand = "new"
    _is_padded_to_totals = False
    _layer_maker: LayerMaker | None = None  # If its loader made its layers.

    def __init__(self, fields: Message, expand: str = "new") -> None:
        self.__dict__ = fields
        if expand != "new":
            self._expand = expand
        if "nodes" in fields:
            self._nodes = {name: Batch(part) for name, part in fields.pop("nodes").items()}
            self._packed: PackedEdges = fields.pop("edges")
            self._types = self._packed.types
            self._edges: dict[str, Batch] = {}  # Those that have been read.

    def __getstate__(self) -> Message:
        state = {
            name: value for name, value in vars(self).items() if name not in ("_packed", "_types")
        }
        return state | ({"_edges": self._every_type()} if self.node_types else {})

    def __setstate__(self, state: Message) -> None:
        self.__dict__ = state
        if self.node_types:
            self._types = edge_types(to_json(list(self._edges)))

    @property
    def hop(self) -> Index:
        """For each of `n_id`, the hop that first reached it; 0 for a seed."""
        return np.arange(len(self.num_sampled_nodes)).repeat(self.num_sampled_nodes)

    @property
    def node_types(self) -> list[str]:
        """In a typed graph, its node types. Otherwise empty."""
        return list(vars(self).get("_nodes", ()))

    @property
    def edge_types(self) -> list[tuple[str, str, str]]:
        """In a typed graph, its edge types. Otherwise empty."""
        return list(self._types.triples) if self.node_types else []

    def __getitem__(self, key: str | EdgeType) -> "Batch":
        name, nodes = type_name(key), vars(self).get("_nodes")
        if nodes and name in nodes:
            return self._nodes[name]
        if not nodes or (number := self._types.numbers.get(name)) is None:
            known = some_of([*self.node_types, *map(type_name, self.edge_types)]) or "none"
            raise KeyError(f"{key!r} does not name exactly one type. The types are: {known}.")
        return self._of_type(number)

    def _of_type(self, number: int) -> "Batch":
        name = self._types.names[number]
        return self._edges.get(name) or self._edges.setdefault(
            name, Batch(self._packed.of_type(number))
        )

    def _every_type(self) -> dict[str, "Batch"]:
        return {name: self._of_type(number) for number, name in enumerate(self._types.names)}

    @property
    def _layering(self) -> Layering:
        if "random_seed" not in vars(self):
            return "whole"
        is_cut = self._is_padded_to_totals and self._expand not in NO_LAYERS
        return "padded" if is_cut else self._expand

    @overload
    def layers(self, format: Literal["edge_index"] | None = None) -> "list[Layer]": ...
    @overload
    def layers(self, format: Literal["csr"]) -> "list[Layer[csr_array]]": ...
    def layers(self, format: LayerFormat | None = None) -> list[Any]:
        """A `Block` for each hop, and so for each layer of a model, the farthest first.

        A layer reads the first `num_src` of `n_id` and computes the first `num_dst`, which are all
        that the next one reads. In a typed graph it is a `TypedLayer`: blocks by edge type.
        `format` defaults to the loader's `layers`, else to "edge_index". With "csr" a block's
        `edge_index` is a SciPy matrix, in which parallel edges are separate entries.
        """
        if "version" not in vars(self):
            raise InvalidRequest("Layers are of the whole batch, not of one of its types.")
        nodes, edges = parts_of(self.to_dict())
        counts = {node_type: part["num_sampled_nodes"] for node_type, part in nodes.items()}
        maker = self._layer_maker or LayerMaker(self._layering)
        return as_given(maker.layers(counts, edges, format, scipy_csr), bool(self.node_types))

    def _make_layers(self, format: LayerFormat) -> None:
        self._layer_maker = LayerMaker(self._layering, format)
        self._layer_maker.trust(parts_of(self.to_dict())[1])
        self.layers()

    @property
    def blocks(self) -> "list[Layer]":
        """With `expand="all"`: its `layers()`, each of which was drawn afresh, as in DGL."""
        if self._expand == "new":
            raise ValueError(
                'Blocks need every node expanded at each hop: pass expand="all", or use layers().'
            )
        return self.layers("edge_index")

    def _padded(self, padding: Padding) -> "Batch":
        if padding.is_by_hop and self._expand in NO_LAYERS:
            raise InvalidRequest(NO_LAYERS[self._expand])
        state = padding.padded(self.to_dict())
        if self.node_types:
            for name in ("nodes", "edges"):
                state[f"_{name}"] = {kind: Batch(part) for kind, part in state.pop(name).items()}
        state |= {"_expand": self._expand, "_is_padded_to_totals": not padding.is_by_hop}
        padded = Batch({})
        padded.__setstate__(state)
        return padded

    def to_pyg(
        self, device: Device = None, layers: LayerFormat | None = None
    ) -> "LayeredData | LayeredHeteroData":
        """Convert to the `Data` or `HeteroData` of PyG's loaders. On the CPU no array is copied.

        It has `layers()` too, which are made now if `layers` names their format.
        """
        from graphtap.pyg_data import to_pyg

        data: LayeredData = to_pyg(self.to_dict(), self._layering, device, layers)
        return data

    def to_dgl(self, device: Device = None) -> Any:
        """Convert to what DGL's loaders give: `(input_nodes, output_nodes, blocks)`.

        For links, a graph of them and one of any negatives stand in place of `output_nodes`. An
        induced subgraph gives a graph, and members `(batched graph, their columns)`.
        """
        fields = self.to_dict()
        if any("node_mask" in part for part in parts_of(fields)[0].values()):
            raise InvalidRequest("DGL's graphs have no use for padding: leave out pad_to.")
        from graphtap.dgl_data import to_dgl

        return to_dgl(fields, self._layering, device)

    def to_dict(self) -> Message:
        """The attributes by name, as the HTTP API gives them."""
        fields = {name: value for name, value in vars(self).items() if name[0] != "_"}
        if "_nodes" in vars(self):
            fields["nodes"] = {name: part.to_dict() for name, part in self._nodes.items()}
            fields["edges"] = {name: part.to_dict() for name, part in self._every_type().items()}
        return fields

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            hint, columns = "", {"node_norm": "node_data", "edge_norm": "edge_data"}.get(name)
            if name in vars(self).get(columns, ()):
                return vars(self)[columns][name]
            if "_nodes" in vars(self):
                hint = f"; the graph is typed, so try batch[{self.node_types[0]!r}].{name}"
            raise AttributeError(f"This batch has no {name!r}{hint}")

    def __repr__(self) -> str:
        return f"Batch({', '.join(f'{k}={v}' for k, v in _brief(self.to_dict()).items())})"


def _brief(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: brief for key, item in value.items() if (brief := _brief(item)) != {}}
    return list(value.shape) if isinstance(value, np.ndarray) else value
