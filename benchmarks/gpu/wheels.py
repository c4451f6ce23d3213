"""Collect the wheels that test and time graphtap on x86-64 Linux, beside CuPy, Numba and torch."""

import argparse
import re
import subprocess
import sys
import tomllib
from pathlib import Path

GIVEN = ["llvmlite", "numba", "numpy"]
FOR_TESTS = ["hypothesis", "networkx", "pandas", "pytest-xdist", "pyyaml"]
FOR_TRAINING = ["torch-geometric"]
PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{n}_x86_64" for n in range(17, 29))]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def _name(requirement_or_wheel: str) -> str:
    return re.split(r"-\d|[^\w.-]", requirement_or_wheel)[0].lower().replace("_", "-")


def collect(folder: Path, python: str, without: list[str]) -> None:
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    given = {*GIVEN, *map(_name, without)}
    wanted = [*project["dependencies"], *FOR_TESTS, *FOR_TRAINING]
    target = [f"--python-version={python}", *(f"--platform={each}" for each in PLATFORMS)]
    download = [*PIP, "download", "--only-binary=:all:", f"--dest={folder}", *target]
    subprocess.run([*download, *(each for each in wanted if _name(each) not in given)], check=True)
    for wheel in list(folder.glob("*.whl")):
        if _name(wheel.name) in given:
            wheel.unlink()


def install(folder: Path, target: str) -> None:
    options = ["--no-index", "--no-deps", "--no-compile", f"--target={target}"]
    subprocess.run([*PIP, "install", *options, *folder.glob("*.whl")], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.gpu.wheels", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default="3.12", help="that machine's version; default: 3.12")
    parser.add_argument("--without", nargs="+", default=[], help="packages that it already has")
    collect(**vars(parser.parse_args()))
