"""A graph sent as a `text/csv` body. It goes through the reader that the client uses."""

import tempfile
from collections.abc import Callable
from typing import Any

from fastapi import Request
from pydantic import TypeAdapter, create_model

from graphtap.ingest.declared import TEXT_OPTIONS, from_text
from graphtap.protocol import frames
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.fields import Model
from graphtap.protocol.options import IfExists
from graphtap_server.execution.service import Service
from graphtap_server.http import bodies

CSV = "text/csv"
LISTS = [name for name, option in TEXT_OPTIONS.items() if option.type == list[str]]
_FIELDS: dict[str, Any] = {
    name: ((str if name in LISTS else option.type) | None, None)
    for name, option in TEXT_OPTIONS.items()
    if option.names_no_file
}
Query = create_model(
    "Query",
    __base__=Model,
    __cls_kwargs__={"strict": False},
    if_exists=(IfExists, "replace"),
    **_FIELDS,
)


async def receive(request: Request, service: Service) -> Callable[[], Any]:
    given = dict(bodies.validate(TypeAdapter(Query), dict(request.query_params)))
    options = from_text(given | {name: given[name].split(",") for name in LISTS if given.get(name)})
    if_exists, limit = options.pop("if_exists"), service.settings.max_graph_bytes
    staging = service.folder.staging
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
                message = read_message(path, given, staging, limit, service.placement.allocator)
                return message | {"if_exists": if_exists}
            except InvalidRequest as error:
                raise InvalidRequest(str(error).replace(path, "The body")) from None

    return read
