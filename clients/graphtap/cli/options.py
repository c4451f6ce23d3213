"""What the commands have in common."""

from typing import Annotated

import typer

import graphtap

Url = Annotated[str | None, typer.Option(envvar="GRAPHTAP_URL", help="The server's address.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def connect(url: str | None) -> graphtap.Client:
    """For a command that a person waits at. Those that load data wait out a restart."""
    return graphtap.connect(url, retry_seconds=1)
