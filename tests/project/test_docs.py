"""The docs' examples run, their links lead somewhere, and the SDK's page is up to date."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from graphtap_kernels.runtime.devices.cpu import CpuDevice
from graphtap_kernels.sampling.rows import Rows
from support import servers

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def curls(page):
    return [block for block in blocks(page, "sh") if block.startswith("curl")]


@pytest.fixture(scope="module")
def url():
    with servers.start() as client:
        yield client.url


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page, url, monkeypatch, tmp_path):
    monkeypatch.setenv("GRAPHTAP_URL", url)
    script = "\n".join(blocks(page, "python"))
    if "torch" in script:
        pytest.importorskip("torch_geometric")
    (tmp_path / "page.py").write_text(script)
    done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_the_example_sampler_draws_what_it_says(tmp_path, monkeypatch):
    monkeypatch.setattr("graphtap_kernels.runtime.portable.KERNELS", [])  # It is not one of ours.
    (tmp_path / "first.py").write_text(blocks(ROOT / "docs/architecture.md", "python")[0])
    rows = Rows(CpuDevice(), None, None, begins=np.array([5, 20]), degrees=np.array([9, 1]))
    draw = runpy.run_path(str(tmp_path / "first.py"), run_name="__main__")["draw"]
    assert draw(rows, np.array([0, 2, 3]), 3).tolist() == [5, 6, 20]


@pytest.mark.parametrize("page", [p for p in PAGES if curls(p)], ids=lambda p: p.name)
def test_curl_examples(page, url, tmp_path):
    script = "\n".join(curls(page)).replace("localhost:8470", url)
    script = script.replace("curl ", "curl --fail-with-body --silent --noproxy '*' ")
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def anchors(path):
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
        return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]

    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in anchors(path), (target, anchor)


@pytest.fixture(scope="module")
def sdk_page():
    return runpy.run_path(str(ROOT / "docs/sdk.py"))


def test_the_sdk_page_is_up_to_date(sdk_page):
    assert (ROOT / "docs/sdk.md").read_text() == sdk_page["page"](), "Run `python docs/sdk.py`."


def test_every_public_name_has_a_docstring(sdk_page):
    rows = [row for section in sdk_page["sections"]().values() for row in section]
    assert [usage for usage, text in rows if not text] == []
