import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
MARKS = {"node": 0.9, "link": 0.55, "typed": 0.9, "temporal": 1, "graph_classification": 0.9}
MARKS["relational"] = 0.87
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
    assert "693 versions; the last has 1,068 ratings" in said
    assert float(said.split()[-1]) > 0.8


def test_curl_alone(cpu, monkeypatch):
    monkeypatch.setenv("GRAPHTAP_URL", cpu.url)
    monkeypatch.setenv("no_proxy", "*")
    output = subprocess.check_output(["bash", EXAMPLES / "curl.sh"], text=True)
    assert '"age":[28,45,31]' in output
    assert '["bob","ann","cy"]' in output
