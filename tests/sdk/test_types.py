"""What editors and type checkers see."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

import graphtap

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_user_code_passes_a_strict_type_check_and_mistakes_do_not(request):
    """With the project's settings, which are strict and keep mypy from reading torch."""
    cache = request.config.cache.mkdir("mypy")
    page = Path(__file__).with_name("user_code.py")
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={cache}", page],
        cwd=ROOT,
        env=os.environ | {"MYPYPATH": str(ROOT / "clients")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_help_shows_what_a_method_returns():
    signature = inspect.signature(graphtap.Graph.sample)
    assert signature.return_annotation is graphtap.Batch
    assert list(signature.parameters)[:3] == ["self", "seeds", "num_neighbors"]
    assert graphtap.Graph.sample.__doc__.startswith("Sample the seeds")
