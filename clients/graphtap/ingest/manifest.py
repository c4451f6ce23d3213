"""`graph.toml`: the arguments of `load_graph`, as a file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from graphtap.ingest.declared import Declared, Edges, Members, Nodes, checked
from graphtap.ingest.faults import explained, fault
from graphtap.ingest.sources import is_path
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.inputs import type_name

NAME = "graph.toml"
UNRELATED = ""  # TOML has no null.


def _is_by_type(section: Any) -> bool:
    return isinstance(section, dict) and not isinstance(section.get("table"), str | list)


def _from(folder: Path, paths: Any) -> Any:
    if isinstance(paths, dict | list):
        items = paths.items() if isinstance(paths, dict) else enumerate(paths)
        found = {key: _from(folder, each) for key, each in items}
        return found if isinstance(paths, dict) else list(found.values())
    return folder / Path(paths).expanduser() if isinstance(paths, str) else paths


def _tables(folder: Path, kind: type[Declared], section: Any) -> Any:
    if isinstance(section, list) and all(isinstance(each, dict) for each in section):
        return [_tables(folder, kind, each) for each in section]
    if not isinstance(section, dict):
        return _from(folder, section)
    return checked(kind, section | {"table": _from(folder, section.get("table"))})


def read(path: Path) -> tuple[Any, dict[str, Any]]:
    """The edges, and the options. Paths count from the file's folder."""
    folder = path.parent
    with explained(path):
        text = path.read_text("utf-8-sig")
    try:
        options = tomllib.loads(text)
        for name, kind in (("edges", Edges), ("nodes", Nodes), ("members", Members)):
            if _is_by_type(section := options.get(name)) and kind is not Members:
                options[name] = {t: _tables(folder, kind, own) for t, own in options[name].items()}
            elif section is not None:
                options[name] = _tables(folder, kind, section)
    except (tomllib.TOMLDecodeError, InvalidRequest) as error:
        raise fault(path, str(error)) from None
    if isinstance(given := options.get("reverse_of"), dict):
        options["reverse_of"] = {name: of or None for name, of in given.items()}
    options["features"] = _from(folder, options.get("features"))
    return options.pop("edges", None), options


def _plain(value: Any) -> Any:
    if isinstance(value, Declared):
        own = {name: each for name, each in vars(value).items() if name != "table"}
        return {"table": _plain(value.table)} | settings(own)
    if isinstance(value, Mapping):
        return {type_name(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if value is None or isinstance(value, bool | int | float):
        return UNRELATED if value is None else value
    return str(value) if is_path(value) else f"<{type(value).__name__}>"


def settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are set. A column that is only kept as text has no list of categories."""
    found = {name: value for name, value in options.items() if value is not None}
    if isinstance(categories := found.pop("categories", None), Mapping):
        texts = {name: "text" for name, order in categories.items() if order is None}
        orders = {name: order for name, order in categories.items() if order is not None}
        found |= {"dtypes": {**found.get("dtypes", {}), **texts}} if texts else {}
        found |= {"categories": orders} if orders else {}
    return {name: _plain(value) for name, value in found.items()}


def write(edges: Any, options: Mapping[str, Any]) -> str:
    return tomli_w.dumps(settings({**options, "edges": edges}))
