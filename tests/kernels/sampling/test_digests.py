"""A random seed gives the batch that it gave in earlier releases, however the graph is served."""

import pytest

from support.digests import RECORDED, digests, uploads
from support.effort import slow_but


@pytest.mark.parametrize("name", slow_but(RECORDED, "directed", "undirected", "few", "relational"))
def test_batches_are_as_recorded(client, name):
    assert digests(client.create_graph(name, **uploads()[name])) == RECORDED[name]
