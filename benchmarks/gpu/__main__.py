"""Test and time graphtap on a GPU, from a bare checkout and with no network.

Each part is a process of its own with a time limit, and its output is saved as it comes. This file
needs only the standard library, since it may have to install the rest.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from benchmarks.gpu import wheels

ROOT = Path(__file__).parents[2]
SOURCES = [ROOT / "clients", ROOT / "app", ROOT / "kernels", ROOT]
CHECKS = {"tests": 200, "sanitizer": 200}  # The most seconds for each. These run side by side.
TIMINGS = {"ceilings": 30, "training": 70, "operations": 80, "shapes": 100}
TESTED = [
    "kernels",
    "leaks",
    "changes",
    "sdk/pyg",
    "sdk/training",
    "sdk/transport",
    "server/catalog",
]
SANITIZED = ["kernels/runtime", "kernels/segments", "kernels/aggregators", "kernels/walks"]

_running: set[int] = set()  # Process groups.


def _pytest(paths: list[str], *options: str) -> list[str]:
    chosen = [
        "--gpu",
        "--slow",
        "-k",
        "cuda and not emulated",
        *(f"tests/{each}" for each in paths),
    ]
    return [sys.executable, "-m", "pytest", "-q", "--tb=short", *chosen, *options]


def _command(part: str, tests: list[str] | None, passed_on: list[str]) -> list[str]:
    processes = f"--numprocesses={max(len(os.sched_getaffinity(0)) // 3, 1)}"
    if part == "tests":
        return _pytest(tests or TESTED, processes)
    if part == "sanitizer":
        sanitizer = ["compute-sanitizer", "--target-processes=all", "--error-exitcode=1"]
        return [
            *sanitizer,
            "--padding=256",
            *_pytest(tests or SANITIZED, processes, "--no-gpu-pool"),
        ]
    return [sys.executable, "-m", "benchmarks.gpu.timings", part, *passed_on]


def _end(group: int) -> None:
    _running.discard(group)
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def _stop(number: int, _: object) -> None:
    """Each part has a process group of its own, which the signal has not reached."""
    for group in list(_running):
        _end(group)
    sys.exit(128 + number)


def _run(part: str, command: list[str], report: Path, patience: float) -> bool | None:
    """Whether it passed, or None if it was not run."""
    started, limit = time.monotonic(), patience * (CHECKS | TIMINGS)[part]
    with (path := report / f"{part}.txt").open("w") as output:
        if not shutil.which(command[0]):
            for each in (output, sys.stdout):
                print(f"{part}: not run, as {command[0]} is not installed", file=each)
            return None
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=ROOT, process_group=0)
        _running.add(process.pid)
        try:
            outcome = "failed" if process.wait(limit) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time (see --patience)"
        finally:
            _end(process.pid)
        print(f"\n{part}: {outcome} after {time.monotonic() - started:.0f} s", file=output)
    print(*path.read_text().splitlines()[-60 if part in TIMINGS else -12 :], sep="\n", flush=True)
    return outcome == "passed"


def main() -> None:
    about = "Other options, such as --device and --graph, go to `python -m benchmarks.gpu.timings`."
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__, epilog=about)
    parser.add_argument("--parts", nargs="+", choices=[*CHECKS, *TIMINGS], help="default: all")
    parser.add_argument("--tests", nargs="+", help="only these files or folders of tests/")
    parser.add_argument("--patience", type=float, default=1, help="a factor for the time limits")
    parser.add_argument("--wheels", type=Path, help="from `python -m benchmarks.gpu.wheels`")
    parser.add_argument("--report", type=Path, default=Path("gpu-report"), help="a folder")
    arguments, passed_on = parser.parse_known_args()
    parts = arguments.parts or [*CHECKS, *TIMINGS]
    arguments.report.mkdir(parents=True, exist_ok=True)

    def run(part: str) -> bool:
        return _run(
            part, _command(part, arguments.tests, passed_on), arguments.report, arguments.patience
        )

    with tempfile.TemporaryDirectory() as packages:
        if arguments.wheels:
            wheels.install(arguments.wheels, packages)
        os.environ["PYTHONPATH"] = os.pathsep.join([*map(str, SOURCES), packages])
        os.environ["PYTHONUNBUFFERED"] = "1"
        if status := subprocess.run(_command("card", None, passed_on), cwd=ROOT).returncode:
            sys.exit(status)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _stop)
        with ThreadPoolExecutor(len(CHECKS) + 1) as threads:
            if TIMINGS.keys() & parts:
                threads.submit(subprocess.run, _command("prepare", None, passed_on), cwd=ROOT)
            passed = list(threads.map(run, [part for part in parts if part in CHECKS]))
        passed += [run(part) for part in parts if part in TIMINGS]
    sys.exit(False in passed or True not in passed)


main()
