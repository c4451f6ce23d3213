"""The routes. Importing a module of operations registers them."""

from graphtap_server.routes import names, ops, sampling, stored, subgraphs

__all__ = ["names", "ops", "sampling", "stored", "subgraphs"]
