"""What people see in a terminal while a graph loads, and about a graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.filesize import decimal
from rich.progress import Progress

from graphtap.graph import Graph
from graphtap.protocol.schema import ArrayPlace, Schema

console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
BAR = 40


def printable(text: str) -> str:
    """Names come from users, and must neither steer the terminal nor be beyond its encoding."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return text.encode(console.encoding, "backslashreplace").decode(console.encoding)


@contextmanager
def loading(shown: bool) -> Iterator[Callable[[str, int, int], None]]:
    """Gives a function of the step, how much of it is done, and of how much."""
    hidden = not (shown and console.is_terminal)
    with Progress(console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("Opening", total=None)
        yield lambda step, done, total: bar.update(
            task, description=step, completed=done, total=total
        )


def sending(progress: Callable[[str, int, int], None], sent: int, total: int) -> None:
    progress("Uploading" if sent < total else "Indexing and storing", sent, total)


def _where(array: ArrayPlace) -> str:
    host = {"memory": "in host memory", "mapped": "mapped from disk", "shards": "in the shards"}
    if array.host is None:
        return "on the GPU"
    part = f", with {array.gpu_bytes / array.bytes:.0%} on the GPU" if array.gpu_bytes else ""
    return host[array.host] + part


def _live_nodes(info: Schema) -> int:
    return sum(each.count - each.removed for each in info.nodes.values())


def schema_lines(info: Schema) -> list[str]:
    lines = []
    members = {"": info.members} if info.members else {}
    for kind, types in (("nodes", info.nodes), ("edges", info.edges), ("members", members)):
        for name, schema in types.items():
            traits = f" of type {name}" * info.typed + ", with keys" * schema.has_keys
            traits += f", the reverse of {schema.reverse_of}" * bool(schema.reverse_of)
            traits += f", and {schema.removed:,} removed" * bool(schema.removed)
            traits += ", each both ways" * schema.undirected
            lines.append(f"  {schema.count - schema.removed:,} {kind}{traits}")
            for key, column in schema.columns.items():
                dtype = "categories" if column.categorical else column.dtype
                dtype = f"dates, as {dtype} Unix seconds" if column.datetime else dtype
                lines.append(f"    {key}: {dtype} {list(column.shape) or ''}".rstrip())
    return lines


def describe(graph: Graph, notes: Sequence[str] = (), details: bool = False) -> None:
    info, summary = graph.info, graph.summary()
    where = {"mapped": "mapped from disk", "shards": "in shards"}.get(info.placement)
    size = f"{decimal(info.bytes)} {where or f'on {info.placement}'}"
    lines = [*notes, f"{info.name}: version {info.version}, {size}"]
    lines.append(
        f"{_live_nodes(info):,} nodes, {info.num_edges:,} edges, "
        f"{summary.self_loops:,} self-loops, "
        f"{summary.duplicates:,} duplicates, {summary.isolated:,} isolated nodes"
    )
    lines += schema_lines(info)
    if details:
        lines += ["Arrays:", *(f"  {a.name}: {decimal(a.bytes)}, {_where(a)}" for a in info.arrays)]
    if details and summary.in_degree_histogram:
        lines.append(f"In-degree (at most {summary.max_in_degree:,}):")
        for power, count in enumerate(summary.in_degree_histogram):
            span = str(power) if power < 2 else f"{2 ** (power - 1):,}-{2**power - 1:,}"
            bar = "#" * -(-BAR * count // max(summary.in_degree_histogram))
            lines.append(f"{span:>20} {count:>12,} {bar}")
    console.print("\n".join(map(printable, lines)))


def changed(graph: Graph) -> None:
    counts = f"{_live_nodes(graph.info):,} nodes and {graph.num_edges:,} edges"
    console.print(f"{graph.name} is at version {graph.version}, with {counts}.")
