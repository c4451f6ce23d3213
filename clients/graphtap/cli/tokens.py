"""`graphtap token`."""

from typing import Annotated, cast

import typer
from rich.table import Table

from graphtap.cli.options import AsJson, Url, connect, print_json
from graphtap.display import console, printable
from graphtap.protocol.tokens import Role

app = typer.Typer(help="Make, list and revoke named tokens.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="The token's name, for the history and the log.")]


@app.command()
def create(
    name: Name,
    graphs: Annotated[list[str], typer.Option(help="A pattern such as 'fraud-*'; repeatable.")],
    role: Annotated[str, typer.Option(help="read, write or admin.")] = "read",
    url: Url = None,
) -> None:
    """Make a token, and print its secret alone. It cannot be shown again."""
    print(connect(url).create_token(name, graphs=",".join(graphs), role=cast(Role, role)))


@app.command("list")
def list_tokens(url: Url = None, as_json: AsJson = False) -> None:
    """List the named tokens."""
    tokens = connect(url).tokens()
    if as_json:
        return print_json(tokens)
    table = Table("name", "role", "graphs", "made (UTC)", "by", box=None)
    for each in tokens:
        cells = each.name, each.role, " ".join(each.graphs), f"{each.time:%Y-%m-%d %H:%M}", each.who
        table.add_row(*map(printable, cells))
    console.print(table)


@app.command()
def revoke(name: Name, url: Url = None) -> None:
    """Revoke a token."""
    connect(url).revoke_token(name)
    console.print(printable(f"Revoked the token {name}."))
