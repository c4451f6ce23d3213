"""The routes. Importing a module of operations registers them."""

from graphtap_server.routes import (
    links,
    names,
    ops,
    sampling,
    stored,
    subgraph_methods,
    subgraphs,
    walks,
)

__all__ = ["links", "names", "ops", "sampling", "stored", "subgraph_methods", "subgraphs", "walks"]
