"""The two distributions, and what starting costs."""

import importlib.util
import os
import re
import subprocess
import sys
import time
import tomllib
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from packaging.requirements import Requirement

import graphtap
from graphtap_kernels.runtime import portable
from support import servers

ROOT = Path(__file__).parents[2]


def test_the_sdk_alone_is_a_part_of_the_whole():
    whole, sdk = (
        tomllib.loads((f / "pyproject.toml").read_text())["project"]
        for f in (ROOT, ROOT / "clients")
    )
    needed = {each.name: each.specifier for each in map(Requirement, whole["dependencies"])}
    for own in map(Requirement, sdk["dependencies"]):
        assert own.name not in ("numba", "fastapi")
        assert next(b.version for b in needed[own.name] if b.operator == ">=") in own.specifier
    del sdk["optional-dependencies"]["numpy1"]  # The server needs NumPy 2.
    assert sdk["optional-dependencies"].items() <= whole["optional-dependencies"].items()
    assert all(sdk[key] == whole[key] for key in ("dynamic", "requires-python", "scripts"))


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_and_from_a_git_url(tmp_path):
    """In an environment with nothing else, so that each dependency has to be declared."""

    def run(program, *arguments):
        command, alone = [tmp_path / "bin" / program, *arguments], os.environ | {"PYTHONPATH": ""}
        alone["GRAPHTAP_CACHE_DIR"] = str(tmp_path / "kernels")
        return subprocess.check_output(command, cwd=tmp_path, env=alone, text=True)

    venv.create(tmp_path, with_pip=True)
    run("pip", "wheel", "--no-deps", ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    for source in (wheel, f"git+{ROOT.as_uri()}"):
        run("pip", "install", source)
        said = run("graphtap", "demo", "--nodes=5000")
        assert float(re.search(r"Test accuracy: ([\d.]+)", said)[1]) > 0.9
        run("pip", "uninstall", "--yes", "graphtap")


def test_the_sdk_alone_says_that_it_has_no_server(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(graphtap.GraphtapError, match="the SDK alone"):
        graphtap.local()


def test_the_command_line_imports_nothing_slow():
    script = "import sys, graphtap.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"ml_dtypes", "numba", "fastapi", "scipy", "duckdb", "pyarrow", "torch"} & set(
        loaded
    )


def test_kernels_cached_at_the_same_moment_are_not_mixed_up(monkeypatch, tmp_path):
    monkeypatch.setattr(portable, "_cache_folder", lambda: tmp_path)
    files = portable.cpu_function(lambda: None)._cache._cache_file
    load_index = files._load_index
    monkeypatch.setattr(files, "_load_index", lambda: (load_index(), time.sleep(0.05))[0])
    with ThreadPoolExecutor() as threads:
        list(threads.map(files.save, "ab", "AB"))
    assert [files.load(key) for key in "ab"] == ["A", "B"]


def test_a_server_imports_bfloat16_when_it_is_first_asked_for():
    with servers.start() as client:
        graph = client.create_graph("g", [0], [0], node_data={"x": [[1.5]]})
        assert "ml_dtypes" not in str(psutil.Process(client.status().pid).memory_maps())
        rows = graph.sample([0], [1], node_data=["x"], dtype="bfloat16").node_data["x"]
        assert (rows.dtype.name, rows.tolist()) == ("bfloat16", [[1.5]])
