"""What users write. It is only type-checked; each `type: ignore` marks a mistake to be caught."""

from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import graphtap
from graphtap import AsyncGraph, AsyncLoader, Batch, Block, Edges, Graph, Loader, Members, Nodes

Array = NDArray[Any]
Index = NDArray[np.int64]


class Tensor:
    """As much of torch's as a checker looks at. The real one is slow to check."""

    def __array__(self, dtype: Any = None) -> Any: ...


class TorchDType:
    is_floating_point: bool


class DataFrame:
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


def creating(client: graphtap.Client, x: Array, frame: DataFrame) -> None:
    assert_type(graphtap.connect("localhost:8470", timeout=None), graphtap.Client)
    graph = client.create_graph("toy", [1, 2], x, node_data={"x": x, "y": [0, 1]}, undirected=True)
    assert_type(graph, Graph)
    client.create_graph("keyed", ["a"], ["b"], keys=["a", "b"], edge_data=frame, if_exists="reuse")
    edges = {("a", "wrote", "p"): ([0, 1], [0, 0]), ("p", "cites", "p"): ([1], [0])}
    client.create_graph("acm", edges=edges, node_data={"p": {"x": x}}, reverse_of={"cites": None})
    assert_type(graph.with_node_data({"score": [0.1, 0.2]}), Graph)
    assert_type(client.graphs(), list[Graph])
    client.create_graph("toy", [1], [2], if_exists="keep")  # type: ignore[arg-type]


def loading(client: graphtap.Client, frame: DataFrame) -> None:
    graph = client.load_graph("g", "edges.csv", nodes=["people.csv"], memory_limit="1GiB")
    assert_type(graph, Graph)
    client.load_graph(name="g", path=[Path("a.csv"), frame], features={"x": "x.npy"}, verbose=True)
    client.load_graph(
        "shop",
        {("customer", "views", "product"): Edges(frame, source="id", target="sku", time="at")},
        nodes={"customer": Nodes(frame, categories={"tier": ["free"]}), "product": "products/"},
        members=Members(frame),
    )
    assert_type(graph.export("out"), Path)
    client.load_graph("g", "edges.csv", headers=True)  # type: ignore[call-arg]
    client.load_graph("g", "edges.csv", on_missing="drop")  # type: ignore[arg-type]


def sampling(graph: Graph, ids: Index, tensor: Tensor) -> None:
    assert_type(graph.sample([0, 1], [10, 5], node_data=["x"], dtype=np.float16), Batch)
    graph.sample(tensor, (10, 5), dtype=TorchDType(), pre_aggregate={"x": "max"})
    graph.sample(range(4), [2], dtype={"*": "float16", "y": None})
    graph.sample(("paper", ids), {("a", "wrote", "p"): [2], "*": [5]}, node_data={"paper": ["x"]})
    graph.sample("paper", [2], time_attr="t", seed_time=datetime.now(), time_window=timedelta(7))
    graph.sample(ids, [2], seed_time=[date.today()], time_window=np.timedelta64(60, "D"))
    graph.sample(ids, [2], seed_time=np.datetime64("2024-04-01"), static=["in_category"])
    graph.sample_links(pairs=(tensor, ids), num_neighbors=[5], negatives=0.5, labels=tensor)
    assert_type(graph.subgraph([4, 3]), Batch)
    assert_type(graph.subgraph(("paper", ids)), Batch)
    assert_type(graph.subgraph([[4, 3], [1]]), list[Batch])
    graph.sample(ids, [2], direction="up")  # type: ignore[arg-type]
    graph.sample(ids, [2], negatives=1)  # type: ignore[call-arg]
    graph.sample(ids, 2)  # type: ignore[arg-type]


def blocks(batch: Batch) -> None:
    assert_type(batch.blocks[0].edge_index, Index)
    assert_type(batch.blocks[0]["a", "wrote", "p"], Block)
    assert_type(batch["paper"].node_data["x"], Array)
    first: Block = batch.blocks[0]
    assert_type(first.num_dst, int)


def layers(graph: Graph, batch: Batch) -> None:
    for layer in batch.layers():
        assert_type(layer.edge_index, Index)
        assert_type(layer["a", "wrote", "p"].num_src, int)
    assert_type(batch.layers("csr")[0].num_dst, int)
    batch.layers("coo")  # type: ignore[call-overload]
    assert_type(graph.loader(None, [2], layers="csr", pad_to=([2, 3], [2])), Loader[Batch])
    assert_type(graph.loader("p", [2], pad_to=({"p": 9, "*": 4}, 20)), Loader[Batch])
    graph.loader(None, [2], pad_to=9)  # type: ignore[call-overload]


def count(batch: Batch) -> int:
    return len(batch.n_id)


def loaders(graph: Graph, ids: Index) -> None:
    for batch in graph.loader(None, [2, 2], batch_size=2, shuffle=True, node_data=["x"]):
        assert_type(batch, Batch)
    assert_type(graph.link_loader(ids, [5], negatives=1, mode="triplet"), Loader[Batch])
    assert_type(graph.member_loader(batch_size=2, member_data=["y"]), Loader[Batch])
    assert_type(graph.loader(ids, [2], transform=count), Loader[int])
    assert_type(graph.link_loader(ids, [2], transform=count), Loader[int])
    for data in graph.loader(ids, [2], output="pyg", device="cuda"):
        assert_type(data, Any)
    untransformed = graph.member_loader(output="pyg")
    assert_type(untransformed, Loader[Any])
    graph.loader(ids, [2], batchsize=2)  # type: ignore[call-overload]


def arrays(graph: Graph, client: graphtap.Client, x: Array) -> None:
    train, test = graph.split_edges([0.9, 0.1], random_seed=0)
    assert_type(graph.view(exclude_edges=test), Graph)
    assert_type(graph.view(exclude_edges={"buys": test}).edge_ends(train), tuple[Index, Index])
    assert_type(graph.nodes(where={"split": "train", "year": [2020, 2021]}), Index)
    assert_type(graph.take("x", graph.ids(["ann"]), dtype="float16"), Array)
    assert_type(graph.random_walk([0], length=80, p=0.5), Index)
    assert_type(graph.random_walk([0], 8, return_e_id=True), tuple[Index, Index])
    assert_type(graph.readout("x", "mean", weight_attr="w", members=[0]), Array)
    assert_type(graph.readout("x", "topk", k=2, on="edges"), tuple[Array, Index])
    assert_type(client.ops.segment_topk(x, [2, 1], k=1), tuple[Array, Index])
    assert_type(client.ops.mean_aggregate_backward(x, x, w=x, dropout=0.5), dict[str, Array])
    graph.readout("x", "topk", top=2)  # type: ignore[call-overload]
    graph.view(exclude_edges=graph)  # type: ignore[arg-type]
    client.ops.attention_aggregate(x, activation="gelu")  # type: ignore[arg-type]


def changes(graph: Graph, client: graphtap.Client, x: Array) -> None:
    assert_type(graph.add_edges([0], [1], edge_data={"t": [5]}).remove_nodes([0]), Graph)
    with graph.changes(if_version=graph.version) as change:
        change.set_node_data(["ann"], {"h": x}, by_key=True)
    assert_type(change.graph, Graph)
    assert_type(client.append("shop", "views.csv", on_missing="skip"), Graph)
    assert_type(client.graph("shop", follow=True), Graph)
    graph.expire(before=5, time="t")  # type: ignore[call-arg]


async def serving(x: Array) -> None:
    async with graphtap.connect_async("localhost:8470", token="t") as client:
        graph = await client.graph("shop", follow=True, timeout=1)
        assert_type(graph, AsyncGraph)
        assert_type(await client.graphs(), list[AsyncGraph])
        assert_type(await client.load_graph("g", "edges.csv", verbose=True), AsyncGraph)
        assert_type(await client.ops.segment_topk(x, [2, 1], k=1), tuple[Array, Index])
    batch = await graph.sample(keys=("customer", ["c42"]), num_neighbors=[5], timeout=0.05)
    assert_type(batch, Batch)
    assert_type(batch.found, NDArray[np.bool_])
    assert_type(await graph.subgraph([[4, 3], [1]]), list[Batch])
    assert_type(await graph.random_walk([0], 8, return_e_id=True), tuple[Index, Index])
    assert_type(await graph.readout("x", "mean"), Array)
    assert_type(await graph.view(exclude_edges=[0]), AsyncGraph)
    assert_type(await graph.add_edges([0], [1]), AsyncGraph)
    async with graph.changes(timeout=1) as change:
        change.remove_nodes([0])
    assert_type(change.graph, AsyncGraph)
    loader = await graph.loader(None, [2], transform=count, timeout=5)
    assert_type(loader, AsyncLoader[int])
    await loader.load_state_dict(loader.state_dict())
    async for links in graph.link_loader(None, [2], negatives=1):
        assert_type(links, Batch)
    count(graph.sample([0], [2]))  # type: ignore[arg-type]
    graph.degrees()  # type: ignore[unused-coroutine]
    list(loader)  # type: ignore[call-overload]
    await graph.sample([0], [2], on_missing="add")  # type: ignore[arg-type]
