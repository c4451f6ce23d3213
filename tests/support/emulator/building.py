"""g++ in place of NVRTC. A module is the path of a shared library."""

import fcntl
import hashlib
import re
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
BUILT = HERE.parents[2] / ".pytest_cache/emulator"
THREAD = (HERE / "thread.hpp").read_text()
# NVRTC fuses multiplications with additions, and g++ does so under the last two of these.
FLAGS = ["-std=c++17", "-w", "-fPIC", "-O1", "-fexpensive-optimizations", "-march=native"]


def build(source, suffix, *options):
    digest = hashlib.sha256(repr((source, FLAGS, options)).encode()).hexdigest()[:24]
    BUILT.mkdir(parents=True, exist_ok=True)
    with (BUILT / f"{digest}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another server may be building the same.
        if not (built := BUILT / (digest + suffix)).exists():
            with tempfile.TemporaryDirectory(dir=BUILT) as folder:
                Path(folder, "in.cpp").write_text(source)
                command = ["g++", *FLAGS, *options, "in.cpp", "-o", "out"]
                subprocess.run(command, cwd=folder, check=True)
                Path(folder, "out").replace(built)
    return built


def _module(source, *options):
    entries = [f"ENTRY({name})" for name in re.findall(r"__global__\s+void\s+(\w+)", source)]
    library = build("\n".join([source, *entries]), ".so", *options, "-shared", "-Wl,-Bsymbolic")
    return bytes(library) + b"\0"


def our_module(source):
    return _module(THREAD + source)


def cupys_module(source, options, *_):
    """Takes the place of CuPy's `_compile_using_nvrtc_no_warning`."""
    prelude = f"#define WITH_CUPYS_HEADERS\n{THREAD}{(HERE / 'for_cupy.hpp').read_text()}"
    header = build(prelude, ".h.gch", "-xc++-header").with_suffix("")
    source = re.sub(r"#include .cupy/complex.cuh.", "", source)  # Slow to build, and unused.
    kept = [option for option in options if option.startswith(("-D", "-I"))]
    return _module(source, *kept, "-include", str(header)), None
