"""A graph as plain arrays, which takes the same random changes as the server's."""

import copy

import numpy as np

from support.oracle import ORDINARY


def _like(rng, name, column, count):
    if name in ("w", "pull"):
        return (rng.integers(0, 9, count) / 8).astype(column.dtype)
    return rng.integers(0, 1000, (count, *column.shape[1:])).astype(column.dtype)


class Model:
    """From the arguments of `create_graph`. The nodes that are `spared` are never removed."""

    def __init__(self, upload, spared):
        self._options, self._spared, self._now = (own := copy.deepcopy(upload)), spared, 1000
        self.typed = "edges" in own
        if self.typed:
            self.edges = {kind: np.array(ends) for kind, ends in own.pop("edges").items()}
            self.data = own.pop("node_data") | own.pop("edge_data")
        else:
            self.edges = {ORDINARY: np.array([own.pop("src"), own.pop("dst")])}
            self.data = {"node": own.pop("node_data"), ORDINARY: own.pop("edge_data")}
        self.node_types = [each for each in self.data if isinstance(each, str)]
        self.live = {t: np.ones(len(self.data[t]["born"]), bool) for t in self.node_types}
        self.live |= {kind: np.ones(ends.shape[1], bool) for kind, ends in self.edges.items()}

    @property
    def has_lost_nodes(self):
        return not all(self.live[t].all() for t in self.node_types)

    def fresh(self, client, name):
        """Built at once from all the edges, and viewed without the removed ones."""
        nodes, edges = ({t: self.data[t] for t in own} for own in (self.node_types, self.edges))
        given = {"edges": self.edges, "node_data": nodes, "edge_data": edges}
        if not self.typed:
            (src, dst), columns = self.edges[ORDINARY], (nodes["node"], edges[ORDINARY])
            given = {"src": src, "dst": dst, "node_data": columns[0], "edge_data": columns[1]}
        graph = client.create_graph(name, **given, **self._options)
        return graph.view(exclude_edges={t: np.flatnonzero(~self.live[t]) for t in self.edges})

    def _some(self, rng, owner, count, replace=False):
        ids = np.flatnonzero(self.live[owner])
        return rng.choice(ids, count if replace else min(count, len(ids) // 4), replace)

    def _extend(self, rng, owner, count):
        rows = {name: _like(rng, name, own, count) for name, own in self.data[owner].items()}
        if "t" in rows and rng.random() < 0.5:  # In time order.
            rows["t"], self._now = self._now + np.arange(count) // 100, self._now + count // 100
        for name, own in rows.items():
            self.data[owner][name] = np.concatenate([self.data[owner][name], own])
        self.live[owner] = np.append(self.live[owner], np.ones(count, bool))
        return rows

    def _drop(self, owner, which):
        self.live[owner][which] = False
        for own in self.data[owner].values():
            own[which] = 0

    def _set(self, rng, owner, count):
        ids, name = self._some(rng, owner, count), rng.choice(list(self.data[owner]))
        self.data[owner][name][ids] = rows = _like(rng, name, self.data[owner][name], len(ids))
        return ids, {str(name): rows}

    def change(self, rng, changes, may_remove_nodes):
        """Make one at random, here and in `changes`."""
        kinds, count = list(self.edges), int(rng.choice([1, 3, 40, 700]))
        kind = kinds[rng.integers(len(kinds)) * (rng.random() < 0.6)]
        node_type, on_edges = str(rng.choice(self.node_types)), {"edge_type": kind}
        match rng.choice(["edges"] * 5 + ["nodes", "set", "set edges", "cut", "expire", "lose"]):
            case "edges":
                src, dst = (self._some(rng, t, count, True) for t in kind[::2])
                dst = np.where(rng.random(count) < 0.3, 0, dst)
                self.edges[kind] = np.concatenate([self.edges[kind], [src, dst]], 1)
                changes.add_edges(src, dst, edge_data=self._extend(rng, kind, count), **on_edges)
            case "nodes":
                rows = self._extend(rng, node_type, count // 8 + 1)
                changes.add_nodes(node_data=rows, node_type=node_type)
            case "set":
                changes.set_node_data(*self._set(rng, node_type, count), node_type=node_type)
            case "set edges" if self.data[kind]:
                changes.set_edge_data(*self._set(rng, kind, count), **on_edges)
            case "cut":
                first = np.flatnonzero(self.live[kind])[: min(count, self.live[kind].sum() // 3)]
                ids = first if rng.random() < 0.5 else self._some(rng, kind, count)
                changes.remove_edges(ids, **on_edges)
                self._drop(kind, ids)
            case "expire":
                changes.expire(before=(before := rng.integers(200)), time_attr="t")
                for each in (t for t in kinds if "t" in self.data[t]):
                    self._drop(each, self.data[each]["t"] < before)
            case "lose" if may_remove_nodes:
                ids = np.setdiff1d(self._some(rng, node_type, min(count, 20)), self._spared)
                changes.remove_nodes(ids, node_type=node_type)
                self._drop(node_type, ids)
                for each, side in ((t, s) for t in kinds for s in (0, 1) if t[2 * s] == node_type):
                    self._drop(each, np.isin(self.edges[each][side], ids))
