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
