"""Creating, reading and reopening graphs."""

import os
import shutil
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas
import scipy.sparse

from benchmarks.harness import Bench, compare

CSV_EDGES = 20_000_000


def _seconds(call: Callable[[], Any]) -> float:
    """The best of three: a virtual machine's first touch of a page can outweigh all the work."""
    return min(timeit.repeat(call, number=1, repeat=3))


def _to_csc(src: np.ndarray, dst: np.ndarray, nodes: int) -> Any:
    return scipy.sparse.coo_array((np.ones(len(src), np.int32), (src, dst)), (nodes, nodes)).tocsc()


def _write_and_sync(path: Path, size: int) -> None:
    block = np.random.default_rng(0).bytes(1 << 26)
    with path.open("wb") as file:
        for _ in range(size // len(block)):
            file.write(block)
        os.fsync(file.fileno())


def _peak_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def _from_arrays(bench: Bench, folder: Path) -> None:
    data, took, peak = bench.data(), {}, {}
    src, dst, x = data.load("src"), data.load("dst"), data.load("feat")
    for share in (10, 1):
        shutil.rmtree(folder / "data", ignore_errors=True)
        with bench.server(data_dir=folder / "data") as client:
            idle, nodes = _peak_bytes(client.status().pid), data.n // share
            ends = [ids[: len(ids) // share] % nodes if share > 1 else ids for ids in (src, dst)]
            create = partial(client.create_graph, "g", *ends, node_data={"x": x[:nodes]})
            size, peak[share] = create().info.bytes, _peak_bytes(client.status().pid)
            took[share] = min(
                timeit.repeat(create, partial(client.delete_graph, "g"), number=1, repeat=3)
            )
    floor = _seconds(lambda: _to_csc(src, dst, data.n)) + _seconds(
        lambda: _write_and_sync(folder / "bytes", size)
    )
    compare("Create from arrays, durably", took[1], "SciPy's CSC, then write and sync", floor, "s")
    compare("Peak server memory", peak[1] / 1e9, "stored", size / 1e9, "GB")
    compare("Ten times the graph: time", took[1], "a tenth", took[10], "s")
    compare(
        "Ten times the graph: memory",
        (peak[1] - idle) / 1e9,
        "a tenth",
        (peak[10] - idle) / 1e9,
        "GB",
    )

    reading = _seconds(lambda: [np.load(file) for file in folder.glob("data/**/*.npy")])
    started = time.perf_counter()
    with bench.server(data_dir=folder / "data", warm=False):
        compare(
            "Restart until ready",
            time.perf_counter() - started,
            "reading the files, plus 3 s",
            reading + 3,
            "s",
        )


def _from_csv(bench: Bench, path: Path) -> None:
    edges = {name: bench.data().load(name)[:CSV_EDGES] for name in ("src", "dst")}
    duckdb.from_df(pandas.DataFrame(edges)).select(
        "'user' || src AS src, 'user' || dst AS dst"
    ).to_csv(str(path))

    def with_pandas() -> None:
        table = pandas.read_csv(path)
        codes, keys = pandas.factorize(pandas.concat([table["src"], table["dst"]]))
        _to_csc(codes[: len(table)], codes[len(table) :], len(keys))

    with bench.server(data_dir=path.with_name("csv")) as client:
        ours = _seconds(lambda: client.load_graph("g", path))
    compare(
        f"A CSV of {len(edges['src']):,} edges with text ids",
        ours,
        "pandas and SciPy",
        _seconds(with_pandas),
        "s",
    )


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        _from_arrays(bench, Path(folder))
        _from_csv(bench, Path(folder, "edges.csv"))
