"""The tests share a real browser, and most share one server."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support import servers
from support.console import KEYS, MARKUP, PATIENCE_MS, ring


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("the console's tests need chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def admin():
    with servers.start(token="secret", read_token="reads") as client:
        for name, keys in KEYS.items():
            ring(client, name, keys)
        edges = {("user", "buys", MARKUP): ([0, 1, 1], [0, 0, 1])}
        keys, data = {"user": ["ann", "bob"]}, {MARKUP: {MARKUP: [1, 2]}}
        client.create_graph("shop", edges=edges, keys=keys, node_data=data, add_reverse=True)
        yield client


@pytest.fixture
def visit(browser, monkeypatch):
    """Opens a page. No script may fail, and no request may leave the server's prefix."""
    context, faults = browser.new_context(ignore_https_errors=True), []
    monkeypatch.setenv("no_proxy", "*")

    def visit(base, path="/", token="secret"):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: r.url.startswith((base, "data:")) or faults.append(r.url))
        page.goto(base + path)
        if token:
            page.fill("#token", token)
            monkeypatch.setenv("GRAPHTAP_TOKEN", token)
        return page

    yield visit
    context.close()
    assert faults == []
