"""A batch cut into one bipartite graph for each layer of a model. It works on arrays or tensors.

Nodes are in order of discovery, and each hop's edges in order of destination. So a layer's nodes
are a prefix of the batch's, its edges are a slice, and that slice is already in CSR's order.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import NODE, ORDINARY, Triple, split_edge_type

Index = NDArray[np.int64]
LayerFormat = Literal["edge_index", "csr"]
# How a batch's hops make layers: its `expand`, or else a key of NO_LAYERS.
Layering: TypeAlias = str
Adjacency = TypeVar("Adjacency", default=Index)
Rows = TypeVar("Rows")
Convert = Callable[[Any, int, int], Any]  # Takes a layer's edges, `num_src` and `num_dst`.

SUBGRAPH_TYPES = "bidirectional", "induced"  # Those that add edges.
NO_LAYERS = {
    "whole": "An induced subgraph or a batch of members has no layers, since it was not drawn hop "
    "by hop. Give its whole edge_index to every layer of the model.",
    "padded": "Layers of a fixed shape need pad_to to give a size for each hop, as in "
    "pad_to=([33, 300, 2000], [320, 3000]). With totals alone, use the whole edge_index.",
} | {
    kind: f"subgraph_type={kind!r} adds edges that no hop drew, so it has no layers, nor a size "
    "for each hop in pad_to. Give its whole edge_index to every layer of the model."
    for kind in SUBGRAPH_TYPES
}
AS_SAMPLED = (
    "Layers are cut from the edges as they came, so change the edges of each layer instead."
)


class Block(NamedTuple, Generic[Adjacency]):
    """One layer's edges, as in DGL. Its sources and destinations are both prefixes of `n_id`."""

    edge_index: Adjacency
    """[2, E] sources and destinations; or as CSR, a [num_dst, num_src] matrix with E entries."""
    num_src: int
    """The layer reads the first `num_src` of `n_id`."""
    num_dst: int
    """The layer computes the first `num_dst` of `n_id`."""
    e_id: Index | None
    """With `return_e_id`: the ids of its edges."""
    edge_data: dict[str, AnyArray]
    """The edge columns that were asked for, with a row for each of its edges."""

    def pair(self, rows: Rows) -> tuple[Rows, Rows]:
        """The sources' rows and the destinations', as PyG's layers take them."""
        return _first(rows, self.num_src), _first(rows, self.num_dst)


class TypedLayer(dict[Triple, Block[Any]]):
    """One layer of a typed graph's batch: a dict with a `Block` for each edge type."""

    num_src: dict[str, int]
    """For each node type, how many of its `n_id` the layer reads."""
    num_dst: dict[str, int]
    """For each node type, how many of its `n_id` the layer computes."""

    @classmethod
    def of(
        cls, blocks: Mapping[Triple, Block[Any]], num_src: dict[str, int], num_dst: dict[str, int]
    ) -> "TypedLayer":
        layer = cls(blocks)
        layer.num_src, layer.num_dst = num_src, num_dst
        return layer

    @property
    def edge_index(self) -> dict[Triple, Any]:
        """Each block's `edge_index`, by edge type."""
        return {kind: block.edge_index for kind, block in self.items()}

    def pair(self, rows: Mapping[str, Rows]) -> dict[Triple, tuple[Rows, Rows]]:
        """Each block's `pair`, as PyG's `HeteroConv` takes them, from rows by node type.

        An edge type is left out unless both its ends have rows.
        """
        return {
            kind: (_first(rows[kind[0]], block.num_src), _first(rows[kind[2]], block.num_dst))
            for kind, block in self.items()
            if kind[0] in rows and kind[2] in rows
        }


if TYPE_CHECKING:

    class Layer(Mapping[Triple, Block[Adjacency]], Any):  # type: ignore[misc]
        """A `Block` or a `TypedLayer`: a checker cannot know whether the graph is typed."""

        edge_index: Adjacency
        num_src: int
        num_dst: int
        e_id: Index | None
        edge_data: dict[str, AnyArray]


def _first(rows: Any, count: int) -> Any:
    # Even a slice of everything would cost a copy of its gradient.
    return rows if len(rows) == count else rows[:count]


def parts_of(fields: Message) -> tuple[dict[str, Message], dict[Triple, Message]]:
    """A batch's fields by node type and by edge type. An ordinary graph has one of each."""
    if "nodes" not in fields:
        return {NODE: fields}, {ORDINARY: fields}
    return fields["nodes"], {split_edge_type(name): own for name, own in fields["edges"].items()}


def layering_of(request: Message) -> Layering:
    """Of the batches that a request to sample gives."""
    kind = request.get("subgraph_type")
    return str(kind if kind in SUBGRAPH_TYPES else request.get("expand", "new"))


def check_format(format: object) -> None:
    if format not in get_args(LayerFormat):
        raise InvalidRequest(f'The format of layers is "edge_index" or "csr", got {format!r}.')


def scipy_csr(edge_index: Index, num_src: int, num_dst: int) -> Any:
    from scipy.sparse import csr_array

    offsets = np.searchsorted(edge_index[1], np.arange(num_dst + 1))
    # SciPy sorts a matrix in place when it sees fit, which must not reach the batch.
    sources = edge_index[0].copy()
    return csr_array((np.ones(len(sources), np.float32), sources, offsets), (num_dst, num_src))


def cut_layers(
    node_counts: Mapping[str, Sequence[int]],
    edges: Mapping[Triple, Message],
    layering: Layering,
    convert: Convert | None = None,
) -> list[TypedLayer]:
    """The farthest from the seeds first."""
    if layering in NO_LAYERS:
        raise InvalidRequest(NO_LAYERS[layering])
    reached = {node_type: list(accumulate(counts)) for node_type, counts in node_counts.items()}
    stages = [dict(zip(reached, own, strict=True)) for own in zip(*reached.values(), strict=True)]
    layers = [TypedLayer.of({}, after, before) for before, after in pairwise(stages)]
    for kind, part in edges.items():
        offsets = [0, *accumulate(part["num_sampled_edges"])]
        if (count := part["edge_index"].shape[1]) != offsets[-1]:
            raise InvalidRequest(
                f"edge_index has {count:,} edges, but {offsets[-1]:,} were sampled. {AS_SAMPLED}"
            )
        for hop, layer in enumerate(layers):
            own = slice(offsets[hop] if layering == "all" else 0, offsets[hop + 1])
            pairs, sizes = (
                part["edge_index"][:, own],
                (layer.num_src[kind[0]], layer.num_dst[kind[2]]),
            )
            layer[kind] = Block(
                convert(pairs, *sizes) if convert else pairs,
                *sizes,
                None if part.get("e_id") is None else part["e_id"][own],
                {name: rows[own] for name, rows in part["edge_data"].items()},
            )
    return layers[::-1]


def _check_order(edge_index: Any, num_src: int, num_dst: int) -> Any:
    if edge_index.shape[1] and not getattr(edge_index, "is_meta", False):
        sources, destinations = edge_index
        is_sorted = (destinations[:-1] <= destinations[1:]).all()
        if not is_sorted & (destinations[-1] < num_dst) & (sources.max() < num_src):
            raise InvalidRequest(f"edge_index is not in the order of sampling. {AS_SAMPLED}")
    return edge_index


class LayerMaker:
    """Keeps the layers that it made last, for as long as their batch has the same arrays."""

    def __init__(self, layering: Layering, format: LayerFormat | None = None) -> None:
        self._layering, self._format = layering, format or "edge_index"
        self._sampled: dict[Triple, Any] = {}
        self._made: tuple[LayerFormat, list[Any], list[TypedLayer]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LayerMaker, (self._layering, self._format)  # A copy's arrays are others.

    def trust(self, edges: Mapping[Triple, Message]) -> None:
        """These are as they were sampled. To check their order would make a GPU wait."""
        self._sampled = {kind: part["edge_index"] for kind, part in edges.items()}

    def layers(
        self,
        node_counts: Mapping[str, Sequence[int]],
        edges: Mapping[Triple, Message],
        format: LayerFormat | None,
        to_csr: Convert,
    ) -> list[TypedLayer]:
        check_format(format := self._format if format is None else format)
        arrays = [
            each
            for part in edges.values()
            for each in (part["edge_index"], part.get("e_id"), *part["edge_data"].values())
        ]
        made = self._made
        if not made or made[0] != format or [*map(id, made[1])] != [*map(id, arrays)]:
            others = {t: p for t, p in edges.items() if p["edge_index"] is not self._sampled.get(t)}
            if others:
                cut_layers(node_counts, others, self._layering, _check_order)
            convert = to_csr if format == "csr" else None
            layers = cut_layers(node_counts, edges, self._layering, convert)
            made = self._made = format, arrays, layers
        return list(made[2])


def by_type(layer: Block[Any] | TypedLayer) -> TypedLayer:
    """An ordinary graph's layer, as that of a graph with one type."""
    if isinstance(layer, TypedLayer):
        return layer
    return TypedLayer.of({ORDINARY: layer}, {NODE: layer.num_src}, {NODE: layer.num_dst})


def as_given(layers: list[TypedLayer], is_typed: bool) -> list[Any]:
    """Users of an ordinary graph get its one block for each layer."""
    return layers if is_typed else [layer[ORDINARY] for layer in layers]
