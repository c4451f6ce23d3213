"""From a folder of Parquet parts to an adjacency. Run alone, a job prints its time and memory."""

import importlib
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse


def peak_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def to_csc(src: np.ndarray, dst: np.ndarray, nodes: int) -> Any:
    return scipy.sparse.coo_array((np.ones(len(src), np.int32), (src, dst)), (nodes, nodes)).tocsc()


def with_pandas(table: Any) -> None:
    import pandas

    codes, keys = pandas.factorize(pandas.concat([table["src"], table["dst"]]))
    to_csc(codes[: len(table)], codes[len(table) :], len(keys))


def with_polars(polars: Any, folder: str) -> None:
    table = polars.scan_parquet(folder).select(polars.all().cast(polars.Categorical).to_physical())
    src, dst = (column.to_numpy() for column in table.collect(engine="streaming"))
    to_csc(src, dst, int(max(src.max(), dst.max())) + 1)


JOBS = {
    "graphtap": lambda graphtap, folder, url: graphtap.connect(url).load_graph("g", folder),
    "pandas": lambda pandas, folder: with_pandas(pandas.read_parquet(folder)),
    "polars": with_polars,
}

if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    library, started = importlib.import_module(name), time.perf_counter()
    JOBS[name](library, *arguments)
    print(time.perf_counter() - started, peak_bytes(os.getpid()) / 1e9)
