"""The `graphtap` command."""

from graphtap.cli.commands import main

__all__ = ["main"]
