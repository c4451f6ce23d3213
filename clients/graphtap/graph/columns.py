"""A graph's methods that read its columns and keys."""

from collections.abc import Mapping
from typing import Any, Literal, Unpack, overload

from numpy.typing import ArrayLike

from graphtap.batch import Index
from graphtap.graph.handle import Handle, On
from graphtap.ingest import uploads
from graphtap.protocol import inputs, text
from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.calls import Call, results
from graphtap.protocol.declaration import request_fields
from graphtap.protocol.inputs import EdgeType, Ids
from graphtap.protocol.methods import (
    Async,
    Later,
    Sync,
    remote,
    remote_overloads,
)
from graphtap.protocol.options import (
    ReadoutOptions,
    Reduction,
)
from graphtap.protocol.selection import as_ids

Pooling = Literal["sum", "mean", "max", "min", "softmax"]


class Columns(Handle):
    @remote
    def take(
        self,
        name: str,
        ids: Ids = None,
        *,
        on: On = "nodes",
        type: EdgeType | None = None,
        dtype: inputs.DType = None,
        timeout: float | None = None,
    ) -> Call[AnyArray]:
        """Read rows of a node column or an edge column.

        By default it reads them all: row i is that of id i, or 0 if that is removed.
        """
        column = self._column(name, on, type)
        rows = None if ids is None else as_ids("ids", ids, self._count(on, type))
        return self._values("take", ids=rows, dtype=inputs.dtype_name(dtype), **column)

    @remote
    def nodes(
        self,
        where: Mapping[str, object] | None = None,
        *,
        type: str | None = None,
        timeout: float | None = None,
    ) -> Call[Index]:
        """The ids of the nodes whose columns have the given value, or one of a list of values."""
        wanted = {name: inputs.as_filter(name, value) for name, value in (where or {}).items()}
        return self._values("nodes", where=wanted, node_type=type)

    @remote
    def ids(
        self, keys: ArrayLike, *, type: str | None = None, timeout: float | None = None
    ) -> Call[Index]:
        """The ids of the nodes with these keys. In a graph without keys, a key is an id."""
        return self._values("ids", keys=uploads.names_message("keys", keys), node_type=type)

    @remote
    def keys(
        self, ids: Ids = None, *, type: str | None = None, timeout: float | None = None
    ) -> Call[list[Any]]:
        """The keys of these nodes: the strings or integers that they were loaded with.

        By default, key i is that of node i, or None if that is removed.
        """
        chosen = None if ids is None else as_ids("ids", ids, self._count("nodes", type))
        reply = yield from self._send("keys", {"ids": chosen, "node_type": type})
        return text.from_reply(reply.message)

    @remote
    def categories(
        self,
        name: str,
        *,
        on: Literal[On, "members"] = "nodes",
        type: EdgeType | None = None,
        timeout: float | None = None,
    ) -> Call[list[str]]:
        """The text that each code of a text column stands for. The code -1 is a missing value."""
        fields = {"name": name, "on": on, "type": type and inputs.type_name(type)}
        return text.from_reply((yield from self._send("categories", fields)).message)

    @remote
    def segment_reduce(
        self,
        name: str,
        indices: ArrayLike,
        segment_ids: ArrayLike,
        reduce: Reduction,
        *,
        num_segments: int | None = None,
        on: On = "nodes",
        type: EdgeType | None = None,
        timeout: float | None = None,
    ) -> Call[AnyArray]:
        """Reduce a column's rows `indices`, by their sorted `segment_ids`."""
        fields = inputs.as_arrays(indices=indices, segment_ids=segment_ids)
        fields |= self._column(name, on, type)
        return self._values("segment_reduce", reduce=reduce, num_segments=num_segments, **fields)

    @overload
    def readout(
        self: Sync,
        name: str,
        reduce: Literal["topk"],
        *,
        timeout: float | None = None,
        **options: Unpack[ReadoutOptions],
    ) -> tuple[AnyArray, Index]: ...
    @overload
    def readout(
        self: Sync,
        name: str,
        reduce: Pooling,
        *,
        timeout: float | None = None,
        **options: Unpack[ReadoutOptions],
    ) -> AnyArray: ...
    @overload
    def readout(
        self: Async,
        name: str,
        reduce: Literal["topk"],
        *,
        timeout: float | None = None,
        **options: Unpack[ReadoutOptions],
    ) -> Later[tuple[AnyArray, Index]]: ...
    @overload
    def readout(
        self: Async,
        name: str,
        reduce: Pooling,
        *,
        timeout: float | None = None,
        **options: Unpack[ReadoutOptions],
    ) -> Later[AnyArray]: ...
    @remote_overloads
    def readout(
        self,
        name: str,
        reduce: str,
        *,
        timeout: float | None = None,
        **options: Unpack[ReadoutOptions],
    ) -> Call[AnyArray | tuple[AnyArray, Index]]:
        """Pool a column over each graph of a collection, or else over the whole graph.

        `sum` and `mean` take `weight_attr`. `topk` takes `k`, `by` and `descending`, and gives
        values and indices as `ops.segment_topk` does. `softmax` gives the members' rows in turn.
        """
        fields = request_fields(options, ReadoutOptions)
        fields |= self._column(name, options.get("on", "nodes"), options.get("type"))
        if "members" in fields:
            fields["members"] = as_ids("members", options["members"], self.num_members)
        names = ("values", "indices") if reduce == "topk" else ()
        return results(self._send("readout", fields | {"reduce": reduce}), *names)
