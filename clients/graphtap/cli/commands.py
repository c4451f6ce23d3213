"""The `graphtap` command."""

import io
import os
import sys
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import TypeAdapter, ValidationError
from rich.filesize import decimal
from rich.table import Table

import graphtap
from graphtap.cli import tokens
from graphtap.cli.load import append, load
from graphtap.cli.options import AsJson, Url, connect, print_json
from graphtap.display import changed, console, describe, printable
from graphtap.embedded import server_command
from graphtap.protocol.release import VERSION

app = typer.Typer(
    help="Serve GNN mini-batches from graphs in GPU or host memory.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Name = Annotated[str, typer.Argument(help="The graph's name.")]
Columns = Annotated[list[str] | None, typer.Option(help="A column to include; repeatable.")]


def _integers(text: str, option: str) -> list[int]:
    try:
        return [int(item) for item in text.replace(",", " ").split()]
    except ValueError:
        raise typer.BadParameter(f"expected integers, got {text!r}", param_hint=option) from None


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"graphtap {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


# These read their own options, which their settings classes declare.
passing_on = partial(
    app.command,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    add_help_option=False,
)


@passing_on()
def serve(context: typer.Context) -> None:
    """Run the server."""
    os.execv(sys.executable, [*server_command(), *context.args])


@passing_on()
def train(context: typer.Context) -> None:
    """Train a GNN on one of the server's graphs."""
    from graphtap.training.command import main

    main(context.args)


app.command()(load)
app.command()(append)
app.add_typer(tokens.app, name="token")


@app.command("list")
def list_graphs(url: Url = None, as_json: AsJson = False) -> None:
    """List the server's graphs."""
    client = connect(url)
    graphs = [graph.info for graph in client.graphs()]
    for reason in client.damaged_graphs().values():
        print(printable(reason), file=sys.stderr)
    if as_json:
        return print_json(graphs)
    table = Table("name", "nodes", "edges", "memory", "version", box=None)
    for each in graphs:
        counts = f"{each.num_nodes:,}", f"{each.num_edges:,}", decimal(each.bytes)
        table.add_row(each.name, *counts, each.version)
    console.print(table if graphs else "The server has no graphs.")


@app.command()
def info(name: Name, url: Url = None, as_json: AsJson = False) -> None:
    """Describe a graph: its counts, columns, degrees, and where each array lives."""
    graph = connect(url).graph(name)
    if as_json:
        return print_json(dict(graph.info) | dict(graph.summary()))
    describe(graph, details=True)


@app.command()
def export(
    name: Name, folder: Annotated[Path, typer.Argument(help="A new folder.")], url: Url = None
) -> None:
    """Write a graph as Parquet tables, with the graph.toml that loads them again."""
    console.print(printable(f"Wrote {connect(url).graph(name).export(folder)}."))


@app.command()
def delete(name: Name, url: Url = None) -> None:
    """Delete a graph, with its history and its tags."""
    connect(url).delete_graph(name)
    console.print(f"Deleted {name}.")


@app.command()
def remove_nodes(
    name: Name,
    keys: Annotated[list[str], typer.Argument(help="Their keys; in a graph without keys, ids.")],
    node_type: str | None = None,
    url: Url = None,
) -> None:
    """Remove nodes, with their edges and values. `purge` then erases them from the disk."""
    graph = graphtap.connect(url).graph(name)
    known = graph.keys(graph.nodes(type=node_type)[:1], type=node_type)
    given: Any = keys if known and isinstance(known[0], str) else _integers(" ".join(keys), "KEYS")
    changed(graph.remove_nodes(given, node_type=node_type, by_key=True))


@app.command()
def remove_edges(
    name: Name,
    ids: Annotated[list[int], typer.Argument(help="Edge ids.")],
    edge_type: str | None = None,
    url: Url = None,
) -> None:
    """Remove edges by their ids."""
    changed(graphtap.connect(url).graph(name).remove_edges(ids, edge_type=edge_type))


@app.command()
def expire(
    name: Name,
    before: Annotated[str, typer.Option(help="A number, or a date such as 2027-01-31T12:00Z.")],
    time_attr: Annotated[str, typer.Option(help="The column of times.")],
    edge_type: Annotated[
        str | None, typer.Option(help="Default: all that have the column.")
    ] = None,
    node_type: Annotated[
        str | None, typer.Option(help="Remove nodes of this type instead.")
    ] = None,
    url: Url = None,
) -> None:
    """Remove the edges that are earlier than a time."""
    try:
        when: Any = TypeAdapter(int | float | datetime).validate_python(before)
    except ValidationError:
        raise typer.BadParameter(
            f"{before!r} is no number or date", param_hint="--before"
        ) from None
    graph = graphtap.connect(url).graph(name)
    changed(
        graph.expire(before=when, time_attr=time_attr, edge_type=edge_type, node_type=node_type)
    )


@app.command()
def history(name: Name, limit: int = 1000, url: Url = None, as_json: AsJson = False) -> None:
    """List the versions of a graph that are kept, from the current one back."""
    entries = connect(url).history(name, limit=limit)
    if as_json:
        return print_json(entries)
    table = Table("version", "time (UTC)", "who", "change", "tags", box=None)
    table.columns[0].no_wrap = True
    for each in entries:
        cells = f"{each.time:%Y-%m-%d %H:%M:%S}", each.who or "", each.change, " ".join(each.tags)
        table.add_row(each.version, *map(printable, cells))
    console.print(table)


@app.command()
def tag(
    name: Name,
    tag: str,
    version: Annotated[str | None, typer.Option(help="Default: the current one.")] = None,
    url: Url = None,
) -> None:
    """Name a version of a graph. It is kept until it is untagged."""
    (graph := connect(url).graph(name, version=version)).tag(tag)
    console.print(f"Tagged version {graph.version} as {tag}.")


@app.command()
def untag(name: Name, tag: str, url: Url = None) -> None:
    """Remove a tag. Its version then expires like any other."""
    connect(url).untag(name, tag)
    console.print(f"Removed the tag {tag}.")


@app.command()
def restore(name: Name, version: str, url: Url = None) -> None:
    """Make an earlier version, or a tag's, the current one again."""
    console.print(f"{name} is at version {connect(url).restore(name, version).version}.")


@app.command()
def purge(name: Name, url: Url = None) -> None:
    """Erase a graph's untagged earlier versions, and all that was removed from it."""
    connect(url).purge(name)
    console.print(f"Erased the untagged earlier versions of {name}.")


@app.command()
def sample(
    name: Name,
    seeds: Annotated[str, typer.Option(help="Node ids, such as 0,1,2.")],
    num_neighbors: Annotated[str, typer.Option(help="Fan-outs; -1 takes all.")] = "10,10",
    node_type: Annotated[str | None, typer.Option(help="The seeds' type.")] = None,
    random_seed: int | None = None,
    replace: bool = False,
    direction: Annotated[str, typer.Option(help="in, out or both.")] = "in",
    disjoint: bool = False,
    return_e_id: bool = False,
    node_data: Columns = None,
    edge_data: Columns = None,
    seed_data: Columns = None,
    url: Url = None,
) -> None:
    """Sample one batch and print it as JSON."""
    ids = _integers(seeds, "--seeds")
    options: Any = {"replace": replace, "direction": direction, "disjoint": disjoint}
    options |= {"node_data": node_data, "edge_data": edge_data, "seed_data": seed_data}
    options |= {"random_seed": random_seed, "return_e_id": return_e_id}
    graph, fanouts = connect(url).graph(name), _integers(num_neighbors, "--num-neighbors")
    batch = graph.sample((node_type, ids) if node_type else ids, fanouts, **options)
    print_json(batch.to_dict())


@app.command()
def demo(
    nodes: Annotated[int, typer.Option(min=100)] = 100_000,
    epochs: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    """Start a local server and train a small GraphSAGE from it."""
    from graphtap.demo.run import run

    run(console, nodes, epochs)


@app.command()
def generate(
    name: Name, nodes: Annotated[int, typer.Option(min=100)] = 100_000, url: Url = None
) -> None:
    """Store the demo's graph, with features x and classes y, unless the name is taken."""
    from graphtap.demo.communities import planted

    src, dst, x, y = planted(nodes)
    client = graphtap.connect(url)
    describe(client.create_graph(name, src, dst, node_data={"x": x, "y": y}, if_exists="reuse"))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # JSON and graph.toml are UTF-8 on Windows too.
    try:
        app()
    except graphtap.GraphtapError as error:
        sys.exit("Error: " + "\n".join(map(printable, str(error).split("\n"))))
