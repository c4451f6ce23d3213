"""What the commands have in common."""

from typing import Annotated, Any

import typer
from pydantic_core import to_json

import graphtap
from graphtap.protocol.arrays import to_lists

Url = Annotated[str | None, typer.Option(envvar="GRAPHTAP_URL", help="The server's address.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def connect(url: str | None) -> graphtap.Client:
    """For a command that a person waits at. Those that load data wait out a restart."""
    return graphtap.connect(url, retry_seconds=1)


def print_json(value: Any) -> None:
    print(to_json(value, fallback=to_lists, inf_nan_mode="strings").decode())
