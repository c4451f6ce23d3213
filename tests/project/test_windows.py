"""The SDK's commands in an imitation of Windows, against a real server."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.graphs import create

LIKE_WINDOWS = Path(__file__).parents[1] / "support/like_windows.py"


@pytest.fixture
def run(cpu, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    own = {"GRAPHTAP_URL": cpu.url, "TMPDIR": str(temporary), "PYTHONIOENCODING": "cp1252"}

    def run(*arguments, fails=False):
        strict = "-X", "warn_default_encoding", "-W", "error::EncodingWarning"
        command = [sys.executable, "-P", *strict, LIKE_WINDOWS, *arguments]
        done = subprocess.run(command, capture_output=True, cwd=tmp_path, env=os.environ | own)
        assert (bool(done.returncode), b"Traceback" in done.stderr) == (fails, False), done.stderr
        assert not list(temporary.iterdir())
        return done.stderr if fails else done.stdout

    return run


@pytest.mark.slow
def test_a_graph_is_loaded_sampled_changed_and_exported(run, cpu, tmp_path):
    (tmp_path / "e.csv").write_text("src,dst,重み\n1,0,0.5\n2,0,2\n", "utf-8")
    with gzip.open(tmp_path / "x.npy.gz", "wb") as file:
        np.save(file, np.ones((3, 50_000)))  # A reply that Linux would share.
    run("load", "windows", "e.csv", "--features", "x=x.npy.gz")
    assert "重み" in run("info", "windows", "--json").decode()
    batch = json.loads(run("sample", "windows", "--seeds", "0", "--node-data", "x"))
    assert (batch["n_id"], np.sum(batch["node_data"]["x"])) == ([0, 1, 2], 150_000)
    run("append", "windows", "e.csv")
    run("export", "windows", "out")
    run("load", "windows-again", "out")
    assert cpu.graph("windows-again").take("重み", on="edges").tolist() == [0.5, 2, 0.5, 2]


def test_a_summary_keeps_to_the_encoding_of_its_program(cpu, tmp_path):
    (tmp_path / "e.csv").write_text("src,dst,重み\n1,0,0.5\n", "utf-8")
    script = (
        f"import graphtap; graphtap.connect({cpu.url!r}).load_graph('w', 'e.csv', verbose=True)"
    )
    own = os.environ | {"PYTHONIOENCODING": "cp1252"}
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=own)
    assert rb"\u91cd\u307f" in said


@pytest.mark.parametrize("command", ["serve", "demo"])
def test_what_needs_a_server_says_where_one_runs(run, command):
    assert b"needs Linux or macOS" in run(command, fails=True)


def test_no_exported_file_is_named_like_a_device(cpu, tmp_path):
    graph = create(cpu, edges={("aux", "to", "Con"): ([0], [0])})
    graph.export(tmp_path / "out")
    assert not {"aux", "con"} & {file.stem.lower() for file in (tmp_path / "out").iterdir()}
    assert cpu.load_graph("devices", tmp_path / "out").info.nodes.keys() == {"aux", "Con"}
