"""The routes. Importing a module of operations registers them."""

from graphtap_server.routes import ops, sampling, stored, subgraphs

__all__ = ["ops", "sampling", "stored", "subgraphs"]
