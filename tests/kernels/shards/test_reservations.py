"""What shards ask of a real Ray cluster."""

import json
import subprocess
import sys
from unittest import mock

import pytest

from benchmarks import ray_cluster
from support import servers

pytest.importorskip("ray", reason="shards need the ray extra")
TAKEN = """import json, ray, sys
ray.init(sys.argv[1], logging_level="ERROR")
free = ray.available_resources()
print(json.dumps({n: all - free.get(n, 0) for n, all in ray.cluster_resources().items()}))"""


@pytest.fixture(scope="module")
def address():
    """One core, and a GPU that is only declared."""
    gpu = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}
    with mock.patch.dict("os.environ", gpu), ray_cluster.running() as cluster:
        yield cluster.address


def test_a_shard_reserves_what_it_is_told_to_and_no_gpu_unasked(address, capfd):
    own = {"shard_cores": 1, "shard_memory_bytes": "100MB", "device": "auto", "log_level": "info"}
    with servers.start(ray=address, **own) as client:
        assert client.create_graph("g", [1], [0]).sample([0], [1]).n_id.tolist() == [0, 1]
        taken = json.loads(subprocess.check_output([sys.executable, "-c", TAKEN, address]))
    assert (taken["CPU"], taken["GPU"], taken["memory"]) == (1, 0, 10**8)
    assert "Shard 0 has reserved 1 CPU, 0 GPU and 100,000,000 bytes" in capfd.readouterr().err


def test_shards_that_find_no_room_are_named_in_the_log(address):
    options = f"--ray={address}", "--shard-cores=2", "--port=0"
    command = [sys.executable, "-m", "graphtap_server", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = next(line for line in server.stderr if "Waiting" in line or "Ready" in line)
            assert "start 1 shards, each with 2 CPU" in said
        finally:
            server.terminate()
