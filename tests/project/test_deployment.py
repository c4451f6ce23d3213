"""What can be checked of Docker and Kubernetes without either."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trustme
import yaml

from graphtap_server.settings import Settings
from support.cli import GRAPHTAP
from support.servers import eventually, free_port

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_the_documented_token_is_kept_and_stays_out_of_git(tmp_path):
    steps = re.search(r"```text\n(.*?)\ndocker", (ROOT / "docs/deployment.md").read_text(), re.S)[1]
    shutil.copy(ROOT / ".gitignore", tmp_path)
    script = f"git init -q; {steps}; printenv GRAPHTAP_TOKEN; git check-ignore -q .env"
    first, second = (subprocess.check_output(["sh", "-ec", script], cwd=tmp_path) for _ in "12")
    assert (first, len(first)) == (second, 33)
    assert (tmp_path / ".env").read_bytes() == b"GRAPHTAP_TOKEN=" + first


def test_no_two_services_publish_one_port():
    ports = [port.split(":")[1] for own in SERVICES.values() for port in own.get("ports", [])]
    assert len(set(ports)) == len(ports)


@pytest.mark.parametrize("suffix", ["", "-gpu"])
def test_a_trainer_shares_its_servers_processes_but_does_not_end_with_it(suffix):
    server, trainer = SERVICES["server" + suffix], SERVICES["trainer" + suffix]
    assert (trainer["pid"], trainer["user"]) == (server["pid"], server["user"])
    assert SERVICES[trainer["pid"].removeprefix("service:")]["command"] == ["sleep", "infinity"]
    assert trainer["restart"].startswith("on-failure")


@pytest.mark.slow
def test_the_health_check_follows_the_settings(tmp_path, monkeypatch):
    check = json.loads(re.search(r"HEALTHCHECK .*CMD (.*)", (ROOT / "Dockerfile").read_text())[1])
    monkeypatch.setenv("GRAPHTAP_PORT", str(free_port()))
    issued = trustme.CA().issue_cert("graphs.example")
    issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    monkeypatch.setenv("GRAPHTAP_TLS_CERT", str(tmp_path / "both.pem"))
    monkeypatch.setenv("GRAPHTAP_TOKEN", "secret")

    def is_healthy():
        return not subprocess.run([sys.executable, *check[1:]], capture_output=True).returncode

    assert not is_healthy()
    with subprocess.Popen([GRAPHTAP, "serve", "--device=cpu"]) as server:
        try:
            eventually(is_healthy, 300)
        finally:
            server.terminate()


def test_the_port_that_kubernetes_sets_is_ignored(monkeypatch):
    monkeypatch.setenv("GRAPHTAP_PORT", "tcp://10.96.0.7:80")
    assert Settings().port == 8470


def test_each_worker_of_the_ray_example_has_room_for_its_shard():
    cluster = next(yaml.safe_load_all((ROOT / "examples/kuberay.yaml").read_text()))["spec"]
    groups = cluster["headGroupSpec"], *cluster["workerGroupSpecs"]
    head, worker = (group["template"]["spec"] for group in groups)
    assert head["enableServiceLinks"] is worker["enableServiceLinks"] is False
    given = {each["name"]: each.get("value") for each in head["containers"][0]["env"]}
    names = "shard_cores", "shard_memory_bytes"
    asked = Settings(**{name: given[f"GRAPHTAP_{name.upper()}"] for name in names})
    limits = worker["containers"][0]["resources"]["limits"]
    assert asked.shard_cores <= int(limits["cpu"])
    assert asked.shard_memory_bytes < int(limits["memory"].removesuffix("Gi")) << 30
