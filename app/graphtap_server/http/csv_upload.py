"""A graph sent as a `text/csv` body. It goes through the reader that the client uses."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from fastapi import Request
from pydantic import TypeAdapter, create_model

from graphtap.ingest.declared import TEXT_OPTIONS, from_text
from graphtap.protocol import frames
from graphtap.protocol.errors import InvalidRequest, TooLarge
from graphtap.protocol.fields import Model
from graphtap.protocol.options import IfExists
from graphtap_kernels.runtime import stopping
from graphtap_server.execution.service import Service
from graphtap_server.http import bodies

CSV = "text/csv"
COPIES_OF_A_LINE = 16  # A line is read whole, and then split in several ways.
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


@contextmanager
def _named(file: IO[bytes], staging: Path) -> Iterator[str]:
    """A path that gives the whole of a nameless file, however often it is opened."""
    if sys.platform == "linux":
        yield f"/dev/fd/{file.fileno()}"
    else:  # There, all who open /dev/fd/N share one offset.
        with tempfile.TemporaryDirectory(dir=staging) as folder:
            file.seek(0)
            with (path := Path(folder, "body")).open("wb") as copy:
                shutil.copyfileobj(file, copy)
            yield str(path)


def _too_large(what: str, memory: int) -> TooLarge:
    return TooLarge(
        f"{what} more memory than max_request_bytes, {memory:,}. Raise that, or load the file with "
        "the SDK."
    )


async def receive(request: Request, service: Service) -> Callable[[], Any]:
    given = dict(bodies.validate(TypeAdapter(Query), dict(request.query_params)))
    options = from_text(given | {name: given[name].split(",") for name in LISTS if given.get(name)})
    if_exists, limit = options.pop("if_exists"), service.settings.max_graph_bytes
    staging, memory = service.folder.staging, service.settings.max_request_bytes
    line_bytes = 0  # Of the chunks since the last one that had a line's end.
    file = tempfile.TemporaryFile(dir=staging)  # noqa: SIM115
    async for chunk in bodies.chunks(request, service.settings):
        file.write(chunk)
        if file.tell() > limit:
            raise frames.body_too_large(limit, "max_graph_bytes")
        line_bytes = 0 if b"\n" in chunk or b"\r" in chunk else line_bytes + len(chunk)
        if line_bytes * COPIES_OF_A_LINE > memory:
            raise _too_large("A line of the body needs", memory)

    workspace = await service.loader.run(service.store.workspace)

    def read() -> Any:
        import duckdb

        from graphtap.ingest.load import read_message
        from graphtap.ingest.sources import is_parquet

        work, watch = Path(workspace.name, "work"), stopping.current.watch

        def on_progress(*_: object) -> None:  # From the reader's own threads too.
            if watch.is_stopped:
                raise stopping.Stopped
            stopping.check()

        with workspace, file, _named(file, work) as path:
            file.seek(0)
            if is_parquet(file):  # It unpacks to any size.
                raise InvalidRequest("The body is Parquet, not CSV. Load it with the SDK.")
            try:
                given = options | {"memory_limit": memory}
                allocator = service.placement.allocator
                message = read_message(path, given, work, limit, allocator, on_progress)
                return message | {"if_exists": if_exists}
            except InvalidRequest as error:
                raise InvalidRequest(str(error).replace(path, "The body")) from None
            except (MemoryError, duckdb.OutOfMemoryException):
                raise _too_large("The body's keys and categories need", memory) from None

    return read
