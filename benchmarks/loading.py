"""Creating, reading and reopening graphs."""

import os
import shutil
import subprocess
import sys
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
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.harness import Bench, compare
from benchmarks.table_jobs import peak_bytes, to_csc, with_pandas

CSV_EDGES, PARQUET_EDGES, PART_EDGES, WIDE_VALUES = 20_000_000, 100_000_000, 5_000_000, 20_000_000


def _seconds(call: Callable[[], Any]) -> float:
    """The best of three: a virtual machine's first touch of a page can outweigh all the work."""
    return min(timeit.repeat(call, number=1, repeat=3))


def _write_and_sync(path: Path, size: int) -> None:
    block = np.random.default_rng(0).bytes(1 << 26)
    with path.open("wb") as file:
        for _ in range(size // len(block)):
            file.write(block)
        os.fsync(file.fileno())


def _from_arrays(bench: Bench, folder: Path) -> None:
    data, took, peak = bench.data(), {}, {}
    src, dst, x = data.load("src"), data.load("dst"), data.load("feat")
    for share in (10, 1):
        shutil.rmtree(folder / "data", ignore_errors=True)
        with bench.server(data_dir=folder / "data") as client:
            idle, nodes = peak_bytes(client.status().pid), data.n // share
            ends = [ids[: len(ids) // share] % nodes if share > 1 else ids for ids in (src, dst)]
            create = partial(client.create_graph, "g", *ends, node_data={"x": x[:nodes]})
            size, peak[share] = create().info.bytes, peak_bytes(client.status().pid)
            took[share] = min(
                timeit.repeat(create, partial(client.delete_graph, "g"), number=1, repeat=3)
            )
    floor = _seconds(lambda: to_csc(src, dst, data.n)) + _seconds(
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

    def seconds_with(engine: Any) -> float:
        return _seconds(lambda: with_pandas(pandas.read_csv(path, engine=engine)))

    with bench.server(data_dir=path.with_name("csv")) as client:
        ours = _seconds(lambda: client.load_graph("g", path))
    compare(
        f"A CSV of {len(edges['src']):,} edges with text ids",
        ours,
        "pandas and SciPy",
        min(map(seconds_with, ["c", "pyarrow"])),
        "s",
    )


def _write_parts(bench: Bench, folder: Path) -> int:
    data = bench.data()
    keys, count = (
        pa.array([f"user{n}" for n in range(data.n)]),
        min(PARQUET_EDGES, data.meta["num_edges"]),
    )
    folder.mkdir()
    for at in range(0, count, PART_EDGES):
        ends = {
            n: keys.take(np.array(data.load(n)[at : min(at + PART_EDGES, count)]))
            for n in ("src", "dst")
        }
        pyarrow.parquet.write_table(pa.table(ends), folder / f"part-{at // PART_EDGES:03}.parquet")
    return count


def _alone(job: str, *arguments: object) -> tuple[float, float]:
    """Seconds and peak gigabytes, in a process of its own: the better of two."""
    command = [sys.executable, "-m", "benchmarks.table_jobs", job, *map(str, arguments)]
    return min(tuple(map(float, subprocess.check_output(command).split())) for _ in range(2))


def _from_parquet(bench: Bench, folder: Path) -> None:
    title = f"A Parquet folder of {_write_parts(bench, folder):,} edges with text keys"
    with bench.server(data_dir=folder.with_name("parquet")) as client:
        seconds, peak = _alone("graphtap", folder, client.url)
    (theirs, their_peak), peer = min((_alone(name, folder), name) for name in ("pandas", "polars"))
    compare(title, seconds, f"{peer} and SciPy", theirs, "s")
    compare("The client's peak memory", peak, peer, their_peak, "GB")


def _from_wide(bench: Bench, folder: Path) -> None:
    """The same values as 1,000 columns and as 10."""
    values, took = np.random.default_rng(0).random(WIDE_VALUES).round(4), {}
    with bench.server() as client:
        for width in (10, 1000):
            rows, path = values.reshape(-1, width), folder / f"{width}.csv"
            columns = {"id": np.arange(len(rows))} | {f"f{c}": own for c, own in enumerate(rows.T)}
            pyarrow.csv.write_csv(pa.table(columns), path)
            edges = pa.table({"src": [0], "dst": [1]})
            took[width] = _seconds(partial(client.load_graph, "g", edges, features={"x": path}))
    compare("A CSV of 1,000 columns", took[1000], "the same values in 10", took[10], "s")


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        _from_arrays(bench, Path(folder))
        _from_csv(bench, Path(folder, "edges.csv"))
        _from_parquet(bench, Path(folder, "parts"))
        _from_wide(bench, Path(folder))
