"""The console and /docs behind TLS, behind a path prefix, and on shards."""

import shutil

import pytest
from playwright.sync_api import expect

from benchmarks import ray_cluster
from support import certificates, servers
from support.console import TEXT_KEYS, assert_snippets_give_the_drawing, ring, route, sample, send


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
@pytest.mark.parametrize(("scheme", "prefix"), [("https", ""), ("http", "/tools/graphs")])
def test_behind_nginx(admin, visit, tmp_path, monkeypatch, scheme, prefix):
    own, authority = certificates.issue(tmp_path)
    for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE"):
        monkeypatch.setenv(name, authority)
    more = f"""ssl_certificate {own}; ssl_certificate_key {own};
        location /tools/graphs/ {{ proxy_pass http://graphtap/; }}"""
    with servers.behind_nginx(tmp_path, [admin.url], "ssl" * (scheme == "https"), more) as port:
        base = f"{scheme}://127.0.0.1:{port}{prefix}"
        page = visit(base, "#text")  # With no slash, as a person would type it.
        assert sample(page, "7") == TEXT_KEYS[1:4]
        assert base in page.inner_text("#python")
        assert base in page.inner_text("#curl")
        assert_snippets_give_the_drawing(page)
        expect(page.locator("#latency")).to_contain_text("sample")
        page.get_by_role("link", name="API").click()
        assert send(route(page, "POST /v1/ops/reindex"))[1].endswith('"nodes":[7,9,4]}')
        page.get_by_role("link", name="Console").click()
        expect(page.locator("#graphs")).to_contain_text("tens")
        page.route("**/v1/status", lambda route: route.fulfill(status=502, body="<h1>Bad</h1>"))
        expect(page.locator("#notice")).to_contain_text("A proxy answered 502")
        page.unroute("**/v1/status")
        expect(page.locator("#notice")).to_be_hidden()


def test_on_shards(visit):
    pytest.importorskip("ray")
    with ray_cluster.running() as cluster, servers.start(ray=cluster.address, shards=2) as client:
        graph = ring(client, "text", TEXT_KEYS)
        page = visit(client.url, token=None)
        expect(page.locator("#graphs")).to_contain_text("(shards)")
        expect(page.locator("#degrees")).to_contain_text("Highest: 1")
        assert sample(page, "007", "1 " * 9) == TEXT_KEYS
        assert_snippets_give_the_drawing(page)
        graph.add_edges([0], [5])
        expect(page.locator("#history")).to_contain_text("added 1 edge")
        page.close()
