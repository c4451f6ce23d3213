"""Run the GPU report as on a rented machine: nothing installed but CuPy, Numba and torch, a folder
of wheels, and no package index. The emulator stands in for the card.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
GIVEN = ["cupy-cuda13x", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "numba", "torch", "pip"]
TIMED = {"ceilings": 3, "training": 6, "operations": 21, "shapes": 16}  # Rows in each table.
WITH_EMULATED_CARD = f"""
import importlib.util, sys
if importlib.util.find_spec("graphtap_kernels"):
    sys.path.append({str(ROOT / "tests")!r})
    from graphtap_kernels.runtime import devices
    from support.emulator import EmulatedDevice
    devices._open_cuda = EmulatedDevice
"""


def link(name, site):
    """An installed package and what it needs, into another environment."""
    package = distribution(name)
    for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        if not (site / top).exists():
            (site / top).symlink_to(package.locate_file(top))
    for needed in map(Requirement, package.requires or []):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            link(needed.name, site)


def rehearse(folder):
    version = "{}.{}".format(*sys.version_info)
    collect = ["-m", "benchmarks.gpu.wheels", folder / "wheels", f"--python={version}"]
    subprocess.run([sys.executable, *collect], cwd=ROOT, check=True)
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for name in GIVEN:
        link(name, site)
    (site / "sitecustomize.py").write_text(WITH_EMULATED_CARD)

    options = [f"--wheels={folder}/wheels", f"--report={folder}/report", f"--folder={folder}"]
    options += [
        "--graph=tiny",
        "--seconds=0",
        "--patience=5",
        "--tests",
        "kernels/sampling/test_subgraphs.py",
    ]
    tests = ["--parts", "tests", *TIMED]  # The sanitizer needs a real driver.
    bare = os.environ | {"PIP_NO_INDEX": "1", "PYTHONPATH": ""}
    command = [folder / "bin/python", "-m", "benchmarks.gpu", *options, *tests]
    subprocess.run(command, cwd=ROOT, env=bare, check=True)
    assert " passed" in (folder / "report/tests.txt").read_text().splitlines()[-3]
    for part, rows in TIMED.items():
        assert (folder / f"report/{part}.txt").read_text().count("x** |") >= rows, part


with tempfile.TemporaryDirectory() as scratch:
    rehearse(Path(scratch))
