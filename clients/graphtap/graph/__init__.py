"""A handle on one version of a graph. Each method is written once, for both kinds of client."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import ClassVar, Literal

from graphtap.graph.columns import Columns
from graphtap.graph.derived import Derived
from graphtap.graph.links import LinkQueries
from graphtap.graph.subgraph_loaders import SubgraphLoaders
from graphtap.graph.topology import Topology
from graphtap.graph.walks import Walks
from graphtap.protocol.calls import Call, LocalWork, T
from graphtap.protocol.methods import remote


class BaseGraph(SubgraphLoaders, LinkQueries, Walks, Topology, Columns, Derived):
    @remote
    def export(self, folder: str | PathLike[str], *, timeout: float | None = None) -> Call[Path]:
        """Write the graph as Parquet tables in a new folder. Returns its `graph.toml`."""

        def write(graph: Graph) -> Path:
            from graphtap.ingest.export import export

            return export(graph, Graph(graph.client, graph.info), Path(folder).expanduser())

        return self._locally(write)

    def _locally(self, work: Callable[["Graph"], T]) -> Call[T]:
        """Slow work that reads the graph by a blocking handle."""
        with self.client._blocking() as client:
            graph = Graph(client, self.info)
            vars(graph).update(vars(self), client=client, _run=client._run)
            result: T = yield LocalWork(lambda: work(graph))
        return result


class Graph(BaseGraph):
    """A handle on one version of a graph on the server, or on a view of one."""

    _is_async: ClassVar[Literal[False]] = False


class AsyncGraph(BaseGraph):
    """A `Graph` whose methods are awaited."""

    _is_async: ClassVar[Literal[True]] = True
