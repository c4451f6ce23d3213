"""A graph sent as a `text/csv` body. It goes through the reader that the client uses."""

import tempfile
from collections.abc import Callable
from typing import Any

from fastapi import Request
from pydantic import ConfigDict, TypeAdapter

from graphtap.protocol import frames
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.requests import IfExists, Model, reverses_from_text
from graphtap_server.execution.service import Service
from graphtap_server.http import bodies

CSV = "text/csv"


class Query(Model):
    """Only the options that name no file."""

    model_config = ConfigDict(strict=False)

    source: str | None = None
    target: str | None = None
    relation: str | None = None
    columns: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    quoted: bool | None = None
    decimal: str | None = None
    date_format: str | None = None
    time: str | None = None
    time_unit: str | None = None
    keep: str | None = None
    drop: str | None = None
    allow_empty: bool | None = None
    undirected: bool | None = None
    coalesce: bool = False
    add_reverse: bool = False
    reverse_of: str | None = None
    categories: str | None = None
    if_exists: IfExists = "replace"


async def receive(request: Request, service: Service) -> Callable[[], Any]:
    options = dict(bodies.validate(TypeAdapter(Query), dict(request.query_params)))
    for name in ("columns", "reverse_of", "categories", "keep", "drop"):
        options[name] = options[name] and options[name].split(",")
    options["reverse_of"] = reverses_from_text(options["reverse_of"] or [])
    if_exists, limit = options.pop("if_exists"), service.settings.max_graph_bytes
    staging = service.library.store.staging
    file = tempfile.TemporaryFile(dir=staging)  # noqa: SIM115
    async for chunk in bodies.chunks(request, service.settings):
        file.write(chunk)
        if file.tell() > limit:
            raise frames.body_too_large(limit, "max_graph_bytes")

    def read() -> Any:
        from graphtap.ingest.load import read_message
        from graphtap.ingest.sources import is_parquet

        with file:  # Nameless, so that a kill leaves nothing behind.
            file.seek(0)
            if is_parquet(file):  # It unpacks to any size.
                raise InvalidRequest("The body is Parquet, not CSV. Load it with the SDK.")
            path = f"/dev/fd/{file.fileno()}"
            try:
                given = options | {"memory_limit": service.settings.max_request_bytes}
                message = read_message(path, given, staging, limit, service.residence.allocator)
                return message | {"if_exists": if_exists}
            except InvalidRequest as error:
                raise InvalidRequest(str(error).replace(path, "The body")) from None

    return read
