"""The routes. Importing a module of operations registers them."""

from graphtap_server.routes import sampling, stored

__all__ = ["sampling", "stored"]
