import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
MARKS = {"node": 0.9, "link": 0.55, "typed": 0.9, "temporal": 1, "graph_classification": 0.9}
MARKS["relational"] = 0.87
MARKS |= {"saint": 0.9, "sign": 0.9}
SCRIPTS = [EXAMPLES / f"{name}.py" for name in MARKS]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_scripts_learn(script):
    if "import torch" in script.read_text():
        pytest.importorskip("torch_geometric")
    assert (
        float(subprocess.check_output([sys.executable, script]).split()[-1]) >= MARKS[script.stem]
    )


def test_a_model_learns_from_a_stream(data):
    pytest.importorskip("torch_geometric")
    file = data / "bitcoin-otc/soc-sign-bitcoinotc.csv.gz"
    said = subprocess.check_output([sys.executable, EXAMPLES / "streaming.py", file], text=True)
    times = np.loadtxt(file, delimiter=",", usecols=3)
    assert f"the last has {(times >= times.max() - 365 * 86400).sum():,} ratings" in said
    assert float(said.split()[-1]) > 0.9


def test_seal_learns_from_a_few_links(cpu, data):
    pytest.importorskip("torch_geometric").seed_everything(0)
    seal = runpy.run_path(str(EXAMPLES / "seal.py"))
    graph = cpu.load_graph("seal", data / "cora/edges.csv", undirected=True, coalesce=True)
    train, test = graph.split_edges([0.9, 0.1], random_seed=0)
    assert seal["area_under_curve"](*seal["loaders"](graph, train[::8], test)) > 0.8


def test_an_rgcn_completes_wn18rr(data):
    pytest.importorskip("torch_geometric")
    said = subprocess.check_output([sys.executable, EXAMPLES / "rgcn.py", data / "wn18rr", "1"])
    assert float(said.split()[-1]) > 0.25  # By chance it would be under 0.01.


def test_curl_alone(cpu, monkeypatch):
    monkeypatch.setenv("GRAPHTAP_URL", cpu.url)
    monkeypatch.setenv("no_proxy", "*")
    output = subprocess.check_output(["bash", EXAMPLES / "curl.sh"], text=True)
    assert '"age":[28,45,31]' in output
    assert '["bob","ann","cy"]' in output
