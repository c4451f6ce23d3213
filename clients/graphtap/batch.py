"""A sampled mini-batch."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.batches import PackedEdges, edge_types
from graphtap.protocol.frames import Message
from graphtap.protocol.inputs import EdgeType, some_of, type_name

if TYPE_CHECKING:
    import torch
    from torch_geometric.data import Data, HeteroData

Index = NDArray[np.int64]
Device: TypeAlias = "torch.device | str | int | None"


class Block(NamedTuple):
    """One layer's edges, as in DGL. Its sources and destinations are both prefixes of `n_id`."""

    edge_index: Index
    num_src: int
    num_dst: int
    e_id: Index | None
    edge_data: dict[str, AnyArray]


if TYPE_CHECKING:

    class Layer(Mapping[tuple[str, str, str], Block], Any):  # type: ignore[misc]
        """A `Block`, or blocks by edge type: a checker cannot know whether the graph is typed."""

        edge_index: Index
        num_src: int
        num_dst: int
        e_id: Index | None
        edge_data: dict[str, AnyArray]


class Batch:
    """Arrays stay valid for as long as you keep them, and you may write to them.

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
    """The seeds, then the new nodes of each hop."""
    num_sampled_edges: list[int]
    random_seed: int
    version: str
    """The version of the graph that it was drawn from."""
    node_data: dict[str, AnyArray]
    """A row for each of `n_id`."""
    edge_data: dict[str, AnyArray]
    seed_data: dict[str, AnyArray]
    """A row for each of `n_id[:batch_size]`."""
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
    """In a link batch: the links' type."""
    truncated: bool = False
    """With `max_nodes`: whether a node was turned away."""
    neighbor_data: dict[str, AnyArray]
    """With `pre_aggregate`: for each of `n_id`, its sampled neighbours' rows, reduced."""
    seed_time: AnyArray
    """With `time_attr`: for each seed as given, the time that it sees up to."""
    edge_label_index: Index
    """In a link batch: [2, L] rows of `n_id`, the links as given and then their negatives."""
    num_positives: int
    """How many of those are the links as given."""
    edge_label: AnyArray
    """For each of those, its label or 1, and 0 for a negative."""
    edge_label_time: AnyArray
    src_index: Index
    """In triplet mode, with `dst_pos_index` and `dst_neg_index`: rows of `n_id`."""
    dst_pos_index: Index
    dst_neg_index: Index
    ptr: Index
    """From `members`: the offsets that cut `n_id` into members."""
    member_data: dict[str, AnyArray]

    _expand = "new"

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
        return list(vars(self).get("_nodes", ()))

    @property
    def edge_types(self) -> list[tuple[str, str, str]]:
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
    def blocks(self) -> "list[Layer]":
        """With `expand="all"`: a `Block` for each layer, the farthest from the seeds first.

        In a typed graph each layer is a dict of blocks by edge type.
        """
        if self._expand != "all":
            raise ValueError('Blocks need every node expanded at each hop: pass expand="all".')
        if not self.edge_types:
            return _blocks(self, self, self)
        by_type = [_blocks(self[t[0]], self[t], self[t[2]]) for t in self.edge_types]
        layers = zip(*by_type, strict=True)
        return [cast(Any, dict(zip(self.edge_types, each, strict=True))) for each in layers]

    def to_pyg(self, device: Device = None) -> "Data | HeteroData":
        """As the `Data` or `HeteroData` of PyG's loaders. On the CPU no array is copied."""
        from graphtap.pyg_data import to_pyg

        return to_pyg(self.to_dict(), device)

    def to_dict(self) -> Message:
        """The attributes by name, as the HTTP API gives them."""
        fields = {name: value for name, value in vars(self).items() if name[0] != "_"}
        if "_nodes" in vars(self):
            fields["nodes"] = {name: part.to_dict() for name, part in self._nodes.items()}
            fields["edges"] = {name: part.to_dict() for name, part in self._every_type().items()}
        return fields

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            hint = ""
            if "_nodes" in vars(self):
                hint = f"; the graph is typed, so try batch[{self.node_types[0]!r}].{name}"
            raise AttributeError(f"This batch has no {name!r}{hint}")

    def __repr__(self) -> str:
        return f"Batch({', '.join(f'{k}={v}' for k, v in _brief(self.to_dict()).items())})"


def _brief(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: brief for key, item in value.items() if (brief := _brief(item)) != {}}
    return list(value.shape) if isinstance(value, np.ndarray) else value


def _blocks(sources: Batch, edges: Batch, targets: Batch) -> list[Any]:
    spans = pairwise(accumulate(edges.num_sampled_edges, initial=0))
    return [
        Block(
            edges.edge_index[:, begin:end],
            sum(sources.num_sampled_nodes[: hop + 2]),
            sum(targets.num_sampled_nodes[: hop + 1]),
            None if edges.e_id is None else edges.e_id[begin:end],
            {name: rows[begin:end] for name, rows in edges.edge_data.items()},
        )
        for hop, (begin, end) in enumerate(spans)
    ][::-1]
