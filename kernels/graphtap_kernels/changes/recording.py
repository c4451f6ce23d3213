"""The steps that a draft has taken, the graph that they lead to, and words for the history."""

from graphtap_kernels.changes import steps
from graphtap_kernels.graph import reverses
from graphtap_kernels.graph.schema import Owner, kind_of
from graphtap_kernels.graph.snapshot import Snapshot, commit


def _counted(count: int, what: str) -> str:
    """`what` is a plural, and may go on with " of" and a name."""
    plural, of, name = what.partition(" of ")
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}{of}{name}"


class Recording:
    """`digest` names the edges of `graph`, in case this is its first change."""

    def __init__(self, graph: Snapshot, digest: str) -> None:
        self.graph, self._digest = graph, digest
        self.steps: list[steps.Step] = []
        self._done: dict[tuple[str, str], int] = {}

    def describe(self) -> str:
        """With no key and no value in it, since a purge leaves it."""
        said = [f"{verb} {_counted(n, what)}" for (verb, what), n in self._done.items()]
        return ", ".join(said[:8]) + (", ..." if said[8:] else "")

    def take(self, step: steps.Step) -> None:
        graph, taken = self.graph, [step]
        if not graph.schema.loaded:
            pairs = [[list(one), list(other)] for one, other in reverses.pairs(graph)]
            symmetric = [list(t) for t in graph.schema.edges if reverses.is_own_reverse(graph, t)]
            taken.insert(0, steps.NoteLoaded(self._digest, pairs, symmetric))
        self.graph = commit(graph, *taken)
        self.steps += taken

    def tally(self, verb: str, owner: Owner, count: int, what: str = "") -> None:
        """For `describe`."""
        what = what or f"{kind_of(owner)}s"
        key = verb, f"{what} of {owner}" if self.graph.schema.typed else what
        self._done[key] = self._done.get(key, 0) + count
