"""The server keeps within what its machine allows."""

import fcntl
import importlib.util
import os
import resource
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest

import graphtap
from graphtap import machine
from graphtap_server.execution.reply_pool import ReplyPool
from graphtap_server.settings import Settings
from support import servers
from support.servers import eventually

GB = 1 << 30
V2 = "30 1 0:2 {} /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"
V1 = """31 1 0:3 {0} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
32 1 0:4 {0} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
33 1 0:5 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"""


def v2(folder, quota="max", memory="max", high="max"):
    own = {"cpu.max": f"{quota} 100000", "memory.max": memory, "memory.high": high}
    own["memory.stat"] = "anon 100\nfile 5000\nshmem 200"
    return {f"{folder}/{name}": text for name, text in own.items()}


def v1(folder, quota=-1, memory=2**63 - 4096):
    return {
        f"cpu,cpuacct/{folder}/cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{folder}/cpu.cfs_period_us": 100_000,
        f"memory/{folder}/memory.limit_in_bytes": memory,
        f"memory/{folder}/memory.stat": "cache 5000\nrss 7\nshmem 200\ntotal_rss 100",
    }


def in_v1(path):
    return f"4:memory:{path}\n3:cpu,cpuacct:{path}\n1:name=systemd:/other\n0::/"


CGROUPS = {
    "none": ("", "", {}, 64, 256),
    "2, no limit": ("0::/a", V2.format("/"), v2("a") | v2("other", 100_000, GB), 64, 256),
    "2, a container": ("0::/", V2.format("/"), v2(".", 200_000, 4 * GB), 2, 4),
    "2, its own": ("0::/a/b", V2.format("/"), v2("a") | v2("a/b", 150_000, high=GB), 2, 1),
    "2, a parent's": (
        "0::/a/b",
        V2.format("/"),
        v2("a", 50_000, 2 * GB) | v2("a/b", 800_000, 8 * GB),
        1,
        2,
    ),
    "2, more than there is": ("0::/", V2.format("/"), v2(".", 10**8, 999 * GB), 64, 256),
    "1, no limit": (in_v1("/a"), V1.format("/"), v1("a") | v1("other", 100_000, GB), 64, 256),
    "1, a parent's": (in_v1("/a/b"), V1.format("/"), v1("a", 300_000, GB) | v1("a/b"), 3, 1),
    "1, a container": (in_v1("/docker/c"), V1.format("/docker/c"), v1(".", 200_000, GB), 2, 1),
    "1, within one": (in_v1("/docker/c/a"), V1.format("/docker/c"), v1("a", 200_000, GB), 2, 1),
}


@pytest.mark.parametrize("case", CGROUPS)
def test_defaults_follow_the_least_limit_of_a_cgroup_and_its_parents(case, tmp_path, monkeypatch):
    own, mounts, limits, cores, gigabytes = CGROUPS[case]
    files = {"proc/self/cgroup": own, "proc/self/mountinfo": mounts} if own else {}
    for name, text in (files | {f"sys/fs/cgroup/{n}": text for n, text in limits.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    host = SimpleNamespace(total=256 * GB, available=200 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: host)
    settings = Settings()
    assert (settings.threads, settings.memory_bytes) == (cores, gigabytes * GB * 6 // 10)
    assert machine.free_memory() == min(gigabytes * GB - 300, 200 * GB)


@pytest.mark.slow
def test_the_soft_limit_of_open_files_is_raised():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 256, hard))
    try:
        client = graphtap.local(device="cpu")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    with client:
        assert resource.prlimit(client.status().pid, resource.RLIMIT_NOFILE)[0] == min(hard, 65_536)


@pytest.mark.slow
def test_descriptors_do_not_grow_with_the_arrays():
    with servers.start(memory_bytes=1) as client:
        client.create_graph("g", [1], [0])
        resource.prlimit(client.status().pid, resource.RLIMIT_NOFILE, (64, 64))
        edges = {("n", f"r{n}", "n"): ([n + 1], [0]) for n in range(340)}
        # Each is large enough for a file of its own.
        columns = {f"x{n}": np.full((341, 400), n, np.float64) for n in range(80)}
        graph = client.create_graph("g", edges=edges, node_data={"n": columns})
        assert graph.info.placement == "mapped"
        assert graph.take("x79", [340], type="n")[0, 0] == 79
        assert sorted(graph.sample(("n", [0]), [-1])["n"].n_id) == list(range(341))


def test_an_upload_that_runs_out_of_descriptors_leaves_the_earlier_version():
    with servers.start(memory_bytes=1) as client:
        eventually(lambda: client.status().warm, 600)
        version, pid = client.create_graph("g", [1], [0]).version, client.status().pid
        # On a kept connection, since the SDK's uploads open one, which takes a descriptor too.
        http = httpx.Client(base_url=client.url, timeout=30, trust_env=False)
        http.put("/v1/graphs/other", json={"src": [0], "dst": [0]}).raise_for_status()
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        taken = [int(fd.name) for fd in Path(f"/proc/{pid}/fd").iterdir()]
        free = [n for n in range(len(taken) + 12) if n not in taken]
        for limit in free:  # So that it fails at one step after another.
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, limits[1]))
            reply = http.put("/v1/graphs/g", json={"src": [2], "dst": [0]})
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
            if reply.is_success:
                break
            assert "too many open files" in reply.text
            assert client.graph("g").version == version
            assert client.graph("g").sample([0], [-1]).n_id.tolist() == [0, 1]
        assert free[0] < limit < free[-1]


@pytest.fixture
def nothing_writable(tmp_path, monkeypatch):
    """Even for root: nothing can be made under a file, and Numba may not look beside the source."""
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file/home"))
    monkeypatch.setenv("NUMBA_CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    for name in ("XDG_CACHE_HOME", "GRAPHTAP_CACHE_DIR", "CUPY_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.slow
def test_it_serves_with_nowhere_to_cache_kernels(nothing_writable, capfd):
    with graphtap.local(device="cpu") as client:
        assert client.create_graph("g", [1], [0]).sample([0], [1]).n_id.tolist() == [0, 1]
    assert capfd.readouterr().err.count("Set GRAPHTAP_CACHE_DIR") == 1


def test_cupy_loads_with_nowhere_to_cache_kernels(nothing_writable):
    if not importlib.util.find_spec("cupy"):
        pytest.skip("CuPy is not installed")
    script = "from graphtap_kernels.runtime import portable as p; p.share_cache_with_cupy()"
    subprocess.run([sys.executable, "-c", f"{script}; import cupy"], check=True)


def test_replies_are_shared_by_a_python_that_was_built_without_memfd(monkeypatch):
    seals, read_seals = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW, fcntl.F_GET_SEALS
    monkeypatch.delattr(os, "memfd_create")
    monkeypatch.delattr(fcntl, "F_ADD_SEALS")
    pool = ReplyPool(4 << 20, 60, lambda _: None)
    lease = pool.lease(pool.borrow(1 << 20))
    assert fcntl.fcntl(lease.fd, read_seals) == seals
    assert not os.get_inheritable(lease.fd)
