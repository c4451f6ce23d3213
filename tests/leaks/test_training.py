"""Many processes, and what `graphtap train` trains on."""

import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import graphtap
from support.graphs import create

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric.data")
from graphtap.training.config import Config  # noqa: E402
from graphtap.training.trainer import Trainer, device_of  # noqa: E402

NODES = np.arange(100)
RING = NODES, np.roll(NODES, 1)
X = np.eye(2, dtype=np.float32)[NODES % 2]


class Batches(torch.utils.data.IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return (batch.n_id[0].item() for batch in self.make())


def through_workers(make, count=2):
    return list(torch.utils.data.DataLoader(Batches(make), batch_size=None, num_workers=count))


@pytest.mark.parametrize("workers", [1, 2])
def test_data_loader_workers_do_not_repeat_an_epoch(cpu, workers):
    graph = create(cpu, *RING)
    loader = graph.loader(None, [1], shuffle=True, random_seed=0)
    for make in (lambda: loader, lambda: graph.loader(None, [1])):
        with pytest.raises(graphtap.InvalidRequest, match=r"num_workers=0.*prefetch"):
            through_workers(make, workers)

    with pytest.raises(graphtap.InvalidRequest, match="num_workers=0"):
        through_workers(lambda: graph.loader(None, [1], rank=0, world_size=2))

    def own_share():
        return graph.loader(
            NODES[torch.utils.data.get_worker_info().id :: workers], [1], world_size=1
        )

    assert sorted(through_workers(own_share, workers)) == list(NODES)


def test_lightning_gives_each_of_two_ranks_half_of_bitcoin_otc(data, tmp_path):
    pytest.importorskip("lightning")
    example = Path(__file__).parents[2] / "examples/temporal_lightning.py"
    done = subprocess.run(
        [sys.executable, example, data / "bitcoin-otc/soc-sign-bitcoinotc.csv.gz"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        cwd=tmp_path,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert "Trained on 30,253 links, 30,253 of them distinct" in done.stdout  # 85% of 35,592.
    assert float(re.search(r"outscore a negative: (\S+)", done.stdout)[1]) > 0.8


@pytest.mark.filterwarnings("ignore")
def test_a_run_that_lightning_resumes_gets_the_batches_that_were_to_come(cpu, tmp_path):
    lightning = pytest.importorskip("lightning.pytorch")
    graph = create(cpu, *RING)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

        def training_step(self, batch):
            self.seen.append(batch.input_id.tolist())
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(resumed=None, callbacks=()):
        quiet = {"logger": False, "enable_progress_bar": False, "default_root_dir": tmp_path}
        loader = graph.loader(
            range(16), [1], batch_size=4, shuffle=True, random_seed=0, output="pyg"
        )
        run = lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=[*callbacks], **quiet)
        run.fit(model := Model(), loader, ckpt_path=resumed and tmp_path / f"{resumed}.ckpt")
        return model.seen

    save = partial(lightning.callbacks.ModelCheckpoint, tmp_path, save_top_k=-1)
    whole = fit(callbacks=[save("{epoch}"), save("{step}", every_n_train_steps=2)])
    for name, done in {"epoch=0": 4, "step=2": 2, "step=4": 4, "step=6": 6}.items():
        assert fit(name) == whole[done:]


def trainer(graph, **options):
    return Trainer(Config(graph=graph.name, url=graph.client.url, **{"epochs": 1} | options))


def labelled(client, y=NODES % 2, **columns):
    return create(client, *RING, node_data={"x": X, "y": y} | columns)


def sets(trainer):
    return {name: ids.tolist() for name, ids in trainer.task.sets.items()}


def test_the_standard_masks_are_the_split(cpu, capsys):
    masks = {"train_mask": NODES < 10, "val_mask": NODES // 10 == 1, "test_mask": NODES >= 20}
    columns = {"x": X, "y": NODES % 2, "edge_index": np.array(RING)} | masks
    graph = cpu.from_pyg("masked", pyg.Data(**{k: torch.tensor(v) for k, v in columns.items()}))
    assert list(sets(trainer(graph)).values()) == [NODES[mask].tolist() for mask in masks.values()]
    assert "train_mask, val_mask, test_mask: 10 train, 10 val, 80 test" in capsys.readouterr().out
    folds = np.column_stack([NODES < 10, NODES >= 10])
    assert sets(trainer(labelled(cpu, train_mask=folds, test_mask=~folds), fold=1))["test"] == [
        *range(10)
    ]


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"train_mask": NODES < 10, "test_mask": NODES > 8}, {}, "overlap, in 1 rows"),
        ({"test_mask": NODES > 8}, {}, "no train_mask"),
        ({"train_mask": NODES}, {}, "only true and false"),
        ({"part": ["train", "test"] * 50}, {}, "part could be the split"),
        ({}, {"split": "fold"}, "no column 'fold'"),
        ({"y": NODES / 7}, {}, "one class a row"),
    ],
)
def test_a_split_in_doubt_is_refused(cpu, columns, options, cause):
    with pytest.raises(graphtap.InvalidRequest, match=cause):
        trainer(labelled(cpu, **columns), **options)


def test_a_train_among_the_classes_is_no_split(cpu):
    assert trainer(labelled(cpu, ["bus", "train"] * 50)).task.split.source == "random draw"
    assert (
        len(sets(trainer(labelled(cpu, part=["train", "test"] * 50), split="random"))["train"])
        == 80
    )


def test_an_edge_whose_way_back_is_a_test_link_is_not_trained_on(cpu):
    split = ["train"] * 190 + ["test"] * 10
    ends = np.concatenate(RING), np.concatenate(RING[::-1])
    graph = create(cpu, *ends, node_data={"x": X}, edge_data={"split": split})
    assert sets(trainer(graph, task="link"))["train"] == [*range(90), *range(100, 190)]


def test_self_loops_are_not_scored(cpu):
    graph = create(cpu, np.tile(NODES, 2), np.concatenate(RING[::-1]), node_data={"x": X})
    assert sorted(np.concatenate(list(sets(trainer(graph, task="link")).values()))) == [*NODES]


def test_links_follow_a_stored_split_and_held_out_ones_pass_no_message(cpu):
    split = np.array(["train", "valid", "test", "train"])[NODES % 4]
    graph = create(cpu, *RING, node_data={"x": X}, edge_data={"split": split})
    run = trainer(graph, task="link", embeddings="h")
    assert sets(run)["test"] == NODES[2::4].tolist()
    run.run()
    data = (
        graph.view(exclude_edges=split != "train").sample(None, [-1, -1], node_data=["x"]).to_pyg()
    )
    expected = run.model(data, lambda rows, _: rows["node"]).detach()
    np.testing.assert_allclose(cpu.graph(graph.name).take("h"), expected, atol=1e-5)


def test_a_negative_label_is_missing_unless_the_classes_are_signs(cpu):
    run = trainer(labelled(cpu, np.where(NODES < 20, NODES % 2, -1)))
    assert (run.task.classes, sorted(np.concatenate(list(sets(run).values())))) == (
        [0, 1],
        [*range(20)],
    )
    assert trainer(labelled(cpu, NODES % 2 * 2 - 1)).task.classes == [-1, 1]


@pytest.mark.parametrize("column", ["y", "x"])
def test_a_checkpoint_is_refused_once_its_names_have_other_codes(cpu, tmp_path, column):
    def upload(cat):
        columns = {"x": X, "y": NODES % 2, column: [cat, "dog"] * 50}
        return cpu.create_graph("pets", *RING, node_data=columns)

    trainer(upload("cat"), checkpoint=tmp_path / "c.pt").run()
    assert trainer(upload("cat"), checkpoint=tmp_path / "c.pt").loader.epoch == 1
    with pytest.raises(graphtap.InvalidRequest, match=r"is of other .*'cat'.*'tabby'"):
        trainer(upload("tabby"), checkpoint=tmp_path / "c.pt")


def test_gin_ends_an_epoch_on_a_batch_of_one(cpu):
    run = trainer(labelled(cpu), model="gin", batch_size=79)
    run.run()
    assert (len(run.loader), run.loader.epoch) == (2, 1)


def test_cuda_means_this_ranks_gpu(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert [str(device_of(name)) for name in ("cuda", "cuda:0", "cpu")] == [
        "cuda:1",
        "cuda:0",
        "cpu",
    ]
