"""Writing small tables, and reading a graph back by its keys."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet


def write(name, content):
    """Text, bytes, an array, or for Parquet a dict of columns."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        np.save(path, content)
    elif isinstance(content, dict):
        pyarrow.parquet.write_table(pa.table(content), path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def pairs(graph, edge_type=None):
    """Each edge's keys, by id. It comes by sampling, which the readers and export do not use."""
    name = graph.full_type("edges", edge_type)
    src_type, dst_type = name.partition(":")[0], name.rpartition(":")[2]
    batch = graph.sample(dst_type, {"*": [0], name: [-1]}, return_e_id=True)
    src, edges, dst = (batch[t] if batch.node_types else batch for t in (src_type, name, dst_type))
    rows = edges.edge_index[:, np.argsort(edges.e_id, kind="stable")]
    keys = (
        graph.keys(src.n_id[rows[0]], type=src_type),
        graph.keys(dst.n_id[rows[1]], type=dst_type),
    )
    return list(zip(*keys, strict=True))


def values(graph, name, on="edges", type=None):
    """A column as a list, with text spelled out."""
    rows = graph.take(name, on=on, type=type).tolist()
    if not getattr(graph.schema, on)[graph.full_type(on, type)].columns[name].categorical:
        return rows
    texts = [*graph.categories(name, on=on, type=type), None]
    return [texts[code] for code in rows]
