"""Stock PyG layers give the same on a batch's layers, padded or not, as on the whole batch."""

import copy
import pickle

import pytest

from graphtap import InvalidRequest
from graphtap.padding import Padding, Wanted
from support import layered
from support.graphs import create
from support.layered import DRAWS, DST, SEEDS, SRC, X

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")
nn = pyg.nn

CONVS = {
    "sage": lambda: nn.SAGEConv(4, 4),
    "gat": lambda: nn.GATConv(4, 2, heads=2),
    "gat without loops": lambda: nn.GATConv(4, 4, add_self_loops=False),
    "gin": lambda: nn.GINConv(torch.nn.Linear(4, 4)),
}
OPTIONS = {"batch_size": 4, "random_seed": 0, "node_data": ["x"], "output": "pyg"}
BY_HOP = [9, 50, 200, 700], [50, 200, 700]


def model(make, device="cpu"):
    torch.manual_seed(0)
    return torch.nn.ModuleList(make() for _ in range(3)).to(device)


def activated(rows):
    return {t: h.tanh() for t, h in rows.items()} if isinstance(rows, dict) else rows.tanh()


def whole(convs, rows, edge_index):
    for conv in convs:
        rows = activated(conv(rows, edge_index))
    return rows


def by_layers(convs, rows, layers):
    for conv, layer in zip(convs, layers, strict=True):
        rows = activated(conv(layer.pair(rows), layer.edge_index))
    return rows


def assert_same_with_gradients(convs, ours, theirs):
    found = [
        (out, torch.autograd.grad(out.sum(), [*convs.parameters()], materialize_grads=True))
        for out in (ours, theirs)
    ]
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("format", ["edge_index", "csr"])
@pytest.mark.parametrize("draw", ["plain", "temporal", "capped", "replace"])
@pytest.mark.parametrize("conv", CONVS)
def test_layers_give_the_whole_batchs_output(cpu, conv, draw, format, torch_device):
    graph, convs = layered.ordinary(cpu), model(CONVS[conv], torch_device)
    options = OPTIONS | DRAWS[draw] | {"layers": format, "device": torch_device}
    for data in graph.loader(SEEDS, [3, 3, 3], **options):
        edge_index = data.edge_index
        if (conv, format) == ("gat", "csr"):  # PyG merges parallel edges as it adds self-loops.
            edge_index = edge_index.unique(dim=1)
        expected = whole(convs, data.x, edge_index)[: data.batch_size]
        assert_same_with_gradients(convs, by_layers(convs, data.x, data.layers()), expected)
        assert data.layers()[0].edge_index.is_sparse_csr == (format == "csr")


@pytest.mark.parametrize("format", ["edge_index", "csr"])
@pytest.mark.parametrize("pad_to", [None, BY_HOP])
def test_typed_layers_give_the_whole_batchs_output(cpu, format, pad_to, torch_device):
    graph = layered.typed(cpu)
    options = OPTIONS | {"device": torch_device}
    plain = list(graph.loader(("a", SEEDS), [2, 2, 2], **options))
    kinds = plain[0].edge_types
    convs = model(lambda: nn.HeteroConv({t: nn.SAGEConv(4, 4) for t in kinds}), torch_device)
    loader = graph.loader(("a", SEEDS), [2, 2, 2], layers=format, pad_to=pad_to, **options)
    for data, own in zip(plain, loader, strict=True):
        seeds = slice(data["a"].batch_size)
        assert_same_with_gradients(
            convs,
            by_layers(convs, own.x_dict, own.layers())["a"][seeds],
            whole(convs, data.x_dict, data.edge_index_dict)["a"][seeds],
        )


@pytest.mark.parametrize("format", ["edge_index", "csr"])
@pytest.mark.parametrize("pad_to", [None, ([9, 130, 130, 130], [900] * 3)])
@pytest.mark.parametrize("expand", ["new", "all"])
def test_every_neighbor_gives_the_whole_graphs_output_at_links(cpu, expand, pad_to, format):
    convs, options = model(CONVS["sage"]), OPTIONS | {"expand": expand, "hide_targets": False}
    expected = whole(convs, torch.from_numpy(X), torch.stack([*map(torch.from_numpy, (SRC, DST))]))
    loader = layered.ordinary(cpu).link_loader(
        range(4), [-1] * 3, layers=format, pad_to=pad_to, **options
    )
    (data,) = loader
    ends = by_layers(convs, data.x, data.layers())[data.edge_label_index]
    torch.testing.assert_close(ends, torch.stack([expected[SRC[:4]], expected[DST[:4]]]))


def test_layers_are_made_once_and_follow_their_batch(cpu):
    options = OPTIONS | {"edge_data": ["w"], "layers": "csr"}
    (data,) = layered.ordinary(cpu).loader([0], [3, 3], **options)
    first = data.layers()[0]
    assert data.layers()[0] is first
    for other in (data.clone(), copy.deepcopy(data), pickle.loads(pickle.dumps(data))):
        assert torch.equal(other.layers()[0].edge_index.to_dense(), first.edge_index.to_dense())
    data.w = -data.w
    assert torch.equal(data.layers()[0].edge_data["w"], -first.edge_data["w"])
    assert data.clone().to("meta").layers("edge_index")[1].edge_index.is_meta
    with pytest.raises(InvalidRequest, match="were sampled"):
        pyg.transforms.AddSelfLoops()(data).layers()
    with pytest.raises(InvalidRequest, match="has no layers"):
        create(cpu, [0], [1]).subgraph([0, 1]).to_pyg().layers()


def test_layers_of_edges_that_were_sorted_added_or_taken_away_are_refused(cpu):
    (data,) = layered.ordinary(cpu).loader(SEEDS[:4], [3, 3], layers="csr", **OPTIONS)
    typed = layered.typed(cpu).sample(("a", SEEDS), [3, 3]).to_pyg()
    del typed["a", "r0", "a"]
    assert len(typed.layers()[0]) == 4
    changes = pyg.transforms.ToUndirected(), pyg.transforms.ToSparseTensor(layout=torch.sparse_coo)
    for changed in (data.sort(), changes[0](typed), changes[1](data)):
        with pytest.raises(InvalidRequest, match="edges as they came"):
            changed.layers()


def test_torchs_warning_about_csr_is_spent_before_any_thread_starts(cpu):
    from graphtap.tensors import spend_beta_warning

    spend_beta_warning.cache_clear()
    layered.ordinary(cpu).loader(SEEDS, [3], layers="csr", **OPTIONS)
    assert spend_beta_warning.cache_info().misses == 1


@pytest.mark.parametrize("conv", CONVS)
@pytest.mark.parametrize("pad_to", [(150, 200), BY_HOP])
def test_padding_changes_no_real_nodes_output(cpu, conv, pad_to, torch_device):
    graph, convs = layered.ordinary(cpu), model(CONVS[conv], torch_device)
    options = OPTIONS | {"seed_data": ["y"], "device": torch_device}
    plain, padded = (graph.loader(SEEDS, [3] * 3, pad_to=to, **options) for to in (None, pad_to))
    for data, own in zip(plain, padded, strict=True):
        ours = whole(convs, own.x, own.edge_index)[own.node_mask]
        assert_same_with_gradients(convs, ours, whole(convs, data.x, data.edge_index))
        assert torch.equal(own.is_padding, ~own.seed_mask)
        assert torch.equal(own.y[own.seed_mask], data.y)
        assert torch.equal(own.input_id[own.seed_mask], data.input_id)


def test_sums_over_padding_do_not_overflow_float16(cpu):
    (data,) = layered.ordinary(cpu).loader([3, 77], [2] * 3, pad_to=(200, 30_000), **OPTIONS)
    torch.manual_seed(0)
    gin = nn.GIN(4, 16, 3)
    with torch.autocast("cpu", torch.float16):
        gin(data.x, data.edge_index)[:2].sum().backward()
    assert all(each.grad.isfinite().all() for each in gin.parameters())


@pytest.mark.parametrize(("pad_to", "is_once"), [(None, False), ((150, 200), True), (BY_HOP, True)])
def test_a_padded_epoch_compiles_once(cpu, pad_to, is_once):
    convs, graphs = model(CONVS["sage"]), []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    @torch.compile(backend=backend, dynamic=False, fullgraph=True)
    def loss(data, layers):
        out = by_layers(convs, data.x, layers) if layers else whole(convs, data.x, data.edge_index)
        return ((out[: data.batch_size, 0] - data.y) * ~data.is_padding).sum()

    torch.compiler.reset()
    options = OPTIONS | {"seed_data": ["y"], "pad_to": pad_to}
    for data in layered.ordinary(cpu).loader([*SEEDS, 1, 2], [3] * 3, **options):
        loss(data, data.layers() if pad_to == BY_HOP else None).backward()
    assert (len(graphs) == 1) == is_once


def test_rows_that_are_already_tensors_are_padded_and_passed_on(cpu, torch_device):
    (batch,) = layered.ordinary(cpu).loader(SEEDS, [3] * 3, batch_size=len(SEEDS), node_data=["x"])
    padding = Padding(Wanted(BY_HOP, 0), len(SEEDS))
    expected = batch._padded(padding).to_pyg(torch_device).x
    rows = batch.node_data["x"] = torch.from_numpy(batch.node_data["x"]).to(torch_device)
    assert batch.to_pyg(torch_device).x is rows
    assert torch.equal(batch._padded(padding).to_pyg(torch_device).x, expected)
