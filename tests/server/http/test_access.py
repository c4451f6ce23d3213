import httpx
import pytest

import graphtap
from support import servers
from support.cli import run


def test_a_token_is_needed_for_everything_but_health():
    with servers.start(token="right") as client:
        assert client.create_graph("g", [0], [0]).num_edges == 1
        assert httpx.get(f"{client.url}/readyz", trust_env=False).is_success
        for token in (None, "wrong", "righ"):
            with pytest.raises(graphtap.Unauthorized, match="token"):
                graphtap.connect(client.url, token=token).graphs()
        with pytest.raises(graphtap.InvalidRequest, match="no line break"):
            graphtap.connect(client.url, token="right\r\nx: y")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "[::1]:1"}, 200),
        ({"host": "rebound.example"}, 401),
        ({"origin": "https://page.example"}, 401),
    ],
)
def test_a_web_page_cannot_reach_a_server_with_no_token(cpu, headers, status):
    assert httpx.get(f"{cpu.url}/v1/graphs", headers=headers, trust_env=False).status_code == status


def test_another_address_needs_a_token():
    assert "needs GRAPHTAP_TOKEN" in run("serve", "--host", "0.0.0.0", fails=True)


def test_a_read_only_token_changes_nothing():
    with servers.start(token="admin", read_token="reader") as admin:
        admin.create_graph("g", [1], [0])
        reader = graphtap.connect(admin.url, token="reader")
        graph = reader.graph("g")
        assert graph.sample([0], [1]).n_id.tolist() == [0, 1]
        for change in (
            lambda: reader.create_graph("g", [0], [0]),
            lambda: reader.delete_graph("g"),
            lambda: graph.with_node_data({"x": [1, 2]}),
        ):
            with pytest.raises(graphtap.Unauthorized, match="read-only"):
                change()
        assert admin.graph("g").version == graph.version
