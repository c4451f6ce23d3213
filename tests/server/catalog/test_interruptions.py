"""A kill, or a disk that fills, at every step of a change to the data folder."""

import copy
import errno
import gc
import itertools
import os
import shutil
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from graphtap_kernels.graph import parts
from graphtap_kernels.graph.build import EdgeLists
from graphtap_kernels.graph.schema import EDGE, NODE
from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_server.catalog import files
from graphtap_server.catalog.appends import Wish
from graphtap_server.catalog.changes import Changes
from graphtap_server.catalog.checkpoints import Checkpoints
from graphtap_server.catalog.placement import Placement
from graphtap_server.catalog.store import GraphStore
from graphtap_server.settings import Settings
from support.effort import slow_but

SAMPLES = Path(__file__).parents[2] / "stored"
STEPS = [(files, "_save"), (Path, "write_text"), (shutil, "copyfile")]
STEPS += [(os, name) for name in ("fsync", "link", "mkdir", "rename", "replace", "unlink")]
STEPS += [(os, "ftruncate"), (Path, "touch")]


@pytest.fixture(autouse=True)
def _quick_collections():
    gc.freeze()  # As the server does.
    yield
    gc.unfreeze()


class Killed(BaseException):
    pass


def store_on(root):
    settings, folder = Settings(data_dir=root), files.DataFolder(root, durable=True)
    return GraphStore(settings, folder, Placement(settings, CpuDevice(), None, folder.staging))


def changes(store):
    return Changes(store, store._placement, Checkpoints(store, store._folder, 1), 100)


def contents(store):
    """Each graph's history, and every array that it is served from."""
    assert not store.damaged()
    found = {}
    for info in store.infos():
        graph = store.get(info.name).graph
        tables = {
            at: parts.array_of(graph, at, part) for at, part in parts.table_parts(graph).items()
        }
        arrays = parts.topology_arrays(graph) | tables
        history = [(each.version, each.tags) for each in store.history(info.name).history]
        found[info.name] = history, {at: array.tobytes() for at, array in arrays.items()}
    return found


def reopened(root):
    (store := store_on(root)).refresh()
    listed = sorted(path.relative_to(root) for path in root.rglob("*.npy"))
    return contents(store), listed


@contextmanager
def failing_from(step, error):
    """From that step on, nothing reaches the disk. Gives a list, which is filled once it fails."""
    steps, failures = itertools.count(), []

    def guarded(function):
        def run(*arguments, **options):
            if next(steps) >= step:
                failures.append(function)
                raise copy.copy(error)  # Its traceback would keep every store, and its open files.
            return function(*arguments, **options)

        return run

    with pytest.MonkeyPatch.context() as patch, suppress(type(error)):
        for owner, name in STEPS:
            patch.setattr(owner, name, guarded(getattr(owner, name)))
        patch.setattr(os, "write", guarded(lambda to, data, write=os.write: write(to, data[:300])))
        yield failures


ERRORS = pytest.mark.parametrize(
    "error",
    [Killed(), pytest.param(OSError(errno.ENOSPC, "Full"), marks=pytest.mark.slow)],
    ids=repr,
)


def upload(store, value):
    lists = EdgeLists({EDGE: (np.zeros(1, int),) * 2}, {}, {NODE: {"x": np.full(3, value)}})
    changes(store).create("g", changes(store).built(lists, np.empty), "replace", np.empty)


def add_column(store, value):
    rows = np.full(store.head("g").info.num_nodes, value)
    changes(store).with_node_data("g", None, None, {"y": rows}, np.empty)


def restore(store, _):
    changes(store).restore("g", "first")


def tag(store, _):
    changes(store).tag("g", "last", None)


def purge(store, _):
    changes(store).purge("g")
    store.is_purged("g")


@ERRORS
@pytest.mark.parametrize(
    ("before", "change"),
    slow_but(
        [
            (None, upload),
            (1, upload),
            (2, upload),
            (1, add_column),
            (1, restore),
            (1, tag),
            (1, purge),
        ],
        (1, upload),
    ),
)
def test_an_interrupted_change_leaves_one_whole_version(tmp_path, error, before, change):
    outcomes, failures = [], True
    while failures:
        (store := store_on(root := tmp_path / str(len(outcomes)))).refresh()
        if before:
            upload(store, 7)
            changes(store).tag("g", "first", None)
            upload(store, 8)
            upload(store, before)
        old = reopened(root)
        with failing_from(len(outcomes), error) as failures:
            change(store, 2)
        del store  # As a kill would, it lets go of its versions.
        gc.collect()
        outcomes.append(reopened(root))
    assert len(outcomes) > 4
    assert [state for state, _ in itertools.groupby(outcomes)] == [old, outcomes[-1]][before == 2 :]


def grow(store, value):
    """A node and an edge. With so few, the rows are laid out anew again and again."""

    def make(draft):
        draft.add_nodes(NODE, 1, None, {"x": np.full(1, value)})
        draft.add_edges(EDGE, np.arange(300) % 3, np.arange(300) % 4, {})
        draft.remove_edges(EDGE, np.array([draft.graph.schema.count(EDGE) - 9]))

    (outcome,) = changes(store).append("g", [Wish(make, change_id=str(value))])
    if isinstance(outcome, Exception):
        raise outcome


def checkpoint(store, value):
    """With a change that comes while its segments are written."""
    checkpoints = changes(store)._checkpoints
    prepared = checkpoints.prepare(store.get("g"))
    grow(store, value)
    with store.changing():
        checkpoints.finish(prepared)


def go_back(store, _):
    changes(store).restore("g", store.history("g").history[1].version)


def rows_of(store):
    return contents(store)["g"][1]


@ERRORS
@pytest.mark.parametrize(
    "change", slow_but([grow, checkpoint, tag, purge, go_back, add_column, upload], grow)
)
def test_nothing_acknowledged_is_lost(tmp_path, error, change):
    (store := store_on(start := tmp_path / "start")).refresh()
    upload(store, 7)
    for value in (3, 4):
        grow(store, value)
    before, outcomes, failures = rows_of(store), [], True
    while failures:
        (store := store_on(root := shutil.copytree(start, tmp_path / str(len(outcomes))))).refresh()
        with failing_from(len(outcomes), error) as failures:
            change(store, 2)
        if isinstance(error, OSError):  # The server lives on, and the disk has room again.
            store.refresh()
            served = rows_of(store)
        del store
        gc.collect()
        (store := store_on(root)).refresh()
        outcomes.append(rows_of(store))
        assert not isinstance(error, OSError) or served == outcomes[-1]
        if change in (grow, checkpoint):
            grow(store, 2)  # A retry, which finishes it or finds it done.
            assert store.get("g").info.num_nodes == 6
    states = [state for state, _ in itertools.groupby(outcomes)]
    assert len(outcomes) > 4
    assert states == ([before] if change in (tag, purge) else [before, outcomes[-1]])


@pytest.mark.slow
@ERRORS
def test_an_interrupted_migration_loses_nothing(tmp_path, error):
    sample = partial(shutil.copytree, SAMPLES / "format-1", ignore=shutil.ignore_patterns("many-*"))
    expected = reopened(sample(tmp_path / "undisturbed"))
    for step in itertools.count():
        store = store_on(root := sample(tmp_path / "data"))
        with failing_from(step, error) as failures:
            store.refresh()
        if isinstance(error, OSError):
            assert contents(store) == expected[0]
        del store
        gc.collect()
        assert reopened(root) == expected
        shutil.rmtree(root)
        if not failures:
            break
    assert step > 50
