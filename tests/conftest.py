import os
from pathlib import Path

import pytest

from graphtap.machine import usable_cores

pytest.register_assert_rewrite("support")
from support import clients, effort, servers  # noqa: E402

NO_GPU = "no GPU: pass --gpu to run on one"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also the slow tests, and every example")
    parser.addoption("--gpu", action="store_true", help="also run on a real GPU")
    parser.addoption("--no-gpu-pool", action="store_true", help="so that a sanitizer sees arrays")
    parser.addoption("--no-skips", action="store_true", help="fail on any skip but for no GPU")


def pytest_configure(config):
    effort.choose(config.getoption("slow"))
    # For torch alone, whose threads spin while the other workers need the cores.
    os.environ.setdefault("MKL_NUM_THREADS", "1")
    if config.getoption("no_gpu_pool"):
        os.environ["NO_GPU_POOL"] = "1"  # For the servers.


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    return usable_cores() + 1  # At any moment one is waiting for a server or a timeout.


def pytest_collection_modifyitems(config, items):
    slow = {item for item in items if item.get_closest_marker("slow")}
    if config.getoption("slow"):  # Long files first, so that no worker ends alone with one.
        long_files = {item.path for item in slow}
        items.sort(key=lambda item: item.path not in long_files)
    else:
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _forbid_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _forbid_skip((yield), collector.config)


def _forbid_skip(report, config):
    if report.skipped and config.getoption("no_skips") and NO_GPU not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"--no-skips forbids this: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _private_data_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("GRAPHTAP_DATA_DIR", str(tmp_path / "default-data"))


@pytest.fixture(scope="session")
def server(request):
    """Gives a variant's server, started when first asked for."""
    running = {}

    def get(variant):
        if "cuda" in variant and not request.config.getoption("gpu"):
            pytest.skip(NO_GPU)
        if variant not in running:
            running[variant] = servers.start(variant, threads=2)
        return running[variant]

    yield get
    for client in running.values():
        client.close()


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        real = ["cuda"] if metafunc.config.getoption("gpu") else []
        metafunc.parametrize("device", ["cpu", "emulated", *real])


@pytest.fixture
def client(server, device):
    """A server on each device in turn."""
    return server(device)


@pytest.fixture
def cpu(server):
    return server("cpu")


@pytest.fixture(params=["cpu", "cuda"])
def torch_device(request):
    """Where a trainer is."""
    if request.param == "cuda" and not request.config.getoption("gpu"):
        pytest.skip(NO_GPU)
    return request.param


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """`graphtap.connect`, and then the async client with its calls waited for."""
    with clients.connector(request.param) as connect:
        yield connect


@pytest.fixture(scope="session")
def data():
    """The folder of public graphs, which are not part of the project."""
    folder = os.environ.get("GRAPHTAP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("GRAPHTAP_TEST_DATA does not name a folder of real graphs")
    return Path(folder)
