"""A random seed gives the batch that it gave in earlier releases, however the graph is served."""

import pytest

from support.digests import RECORDED, digests, uploads


@pytest.mark.parametrize("name", RECORDED)
def test_batches_are_as_recorded(client, name):
    assert digests(client.create_graph(name, **uploads()[name])) == RECORDED[name]
