"""Frames: a message with its arrays as raw bytes, in the safetensors layout.

A frame is an 8-byte length, a JSON header and the arrays. An array is named by its path in the
message (`node_data/x`); the other fields are JSON text under `__metadata__.fields`.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json, to_json

from graphtap.protocol.arrays import AnyArray, code_of, dtype_of
from graphtap.protocol.errors import InvalidRequest, TooLarge
from graphtap.protocol.streamed import PIECE_BYTES, Streamed

Message = dict[str, Any]
Progress = Callable[[int, int], None]  # Bytes sent, and bytes in all.

LENGTH_BYTES = 8
ALIGNMENT = 64
MAX_HEADER_BYTES = 16 << 20
MAX_ARRAYS = 100_000
MAX_PATH_DEPTH = 8
_PLAIN = str, int, float, type(None)
_span = attrgetter("begin", "end")


class Entry(NamedTuple):
    """Where one array lies, counted from the frame's first byte."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    begin: int
    end: int

    def view(self, frame: AnyArray) -> AnyArray:
        return np.ndarray(self.shape, self.dtype, frame, self.begin)


def header_for(
    fields: str, named: list[tuple[str, Any]]
) -> tuple[bytes, list[tuple[str, Any, int, int]]]:
    """For arrays in this order. Also gives each with its begin and end, after the header."""
    header: dict[str, Any] = {"__metadata__": {"fields": fields}}
    spans, end = [], 0
    for name, array in named:
        shape, dtype = array.shape, array.dtype
        begin, end = end, end + math.prod(shape) * dtype.itemsize
        header[name] = {"dtype": code_of(dtype), "shape": shape, "data_offsets": (begin, end)}
        spans.append((name, array, begin, end))
    text = to_json(header)
    text += b" " * (-(LENGTH_BYTES + len(text)) % ALIGNMENT)
    return len(text).to_bytes(LENGTH_BYTES, "little") + text, spans


class Layout:
    """A message's frame, planned. An array is anything with a `shape` and a `dtype`."""

    def __init__(self, message: Message, on_progress: Progress | None = None) -> None:
        self._on_progress = on_progress
        self.is_bulk = "batch_size" in message or "num_steps" in message
        arrays: dict[str, Any] = {}
        self.fields = to_json(_pull_arrays(message, "", arrays)).decode()
        # The format allows no gaps, so falling item sizes are what keeps every array aligned.
        named = sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize)
        self.header, spans = header_for(self.fields, named)
        start = len(self.header)
        self.size = start + (spans[-1][-1] if spans else 0)
        self.arrays = [
            (Entry(name, array.dtype, array.shape, start + begin, start + end), array)
            for name, array, begin, end in spans
        ]

    def small_pieces(self) -> Iterable[bytes | memoryview]:
        """As iterating, but quicker for a frame that may be copied whole."""
        if self._on_progress or not all(isinstance(each, np.ndarray) for _, each in self.arrays):
            return self
        return [self.header, *[each.tobytes() for _, each in self.arrays]]

    def __iter__(self) -> Iterator[bytes | memoryview]:
        """The frame's bytes in pieces, so that no array is copied whole."""
        yield self.header
        for entry, array in self.arrays:
            sent, is_small = entry.begin, entry.end - entry.begin <= PIECE_BYTES
            if isinstance(array, Streamed) or not is_small:
                pieces = (array if isinstance(array, Streamed) else Streamed.of(array)).pieces()
            else:
                pieces = iter([array])
            for piece in pieces if entry.end > entry.begin else ():
                yield np.ascontiguousarray(piece, entry.dtype).reshape(-1).view(np.uint8).data
                if self._on_progress:
                    self._on_progress(sent := sent + piece.size * entry.dtype.itemsize, self.size)


def _pull_arrays(value: Any, path: str, arrays: dict[str, Any]) -> Any:
    """Move the arrays out of a message, leaving None in their place."""
    if isinstance(value, dict):
        pulled = dict(value)
        for key, item in value.items():
            if not isinstance(item, _PLAIN):  # Most are, and need no path.
                pulled[key] = _pull_arrays(item, f"{path}{_escape(key)}/", arrays)
        return pulled
    if isinstance(value, list):
        return [
            item if isinstance(item, _PLAIN) else _pull_arrays(item, f"{path}{i}/", arrays)
            for i, item in enumerate(value)
        ]
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if not code_of(getattr(value, "dtype", None)):
        raise InvalidRequest(f"{path[:-1]} cannot be a {type(value).__name__}.")
    arrays[path[:-1]] = value
    return None


def _escape(key: Any) -> str:
    return str(key).replace("~", "~0").replace("/", "~1")  # As in JSON Pointer.


def _put(message: Message, name: str, array: AnyArray) -> None:
    if "/" not in name and "~" not in name and message.get(name) is None:  # As most are.
        message[name] = array
        return
    *parents, last = (key.replace("~1", "/").replace("~0", "~") for key in name.split("/"))
    place: Any = message
    try:
        for key in parents[:MAX_PATH_DEPTH]:
            place = place[int(key)] if isinstance(place, list) else place.setdefault(key, {})
        slot: Any = int(last) if isinstance(place, list) else last
        taken = place[slot] if isinstance(place, list) else place.get(slot)
        if taken is not None or len(parents) > MAX_PATH_DEPTH:
            raise LookupError
        place[slot] = array
    except (AttributeError, LookupError, ValueError):
        raise InvalidRequest(f"The frame's array {name!r} has no place in its fields.") from None


def header_end(start: bytes | bytearray) -> int:
    """Where the arrays begin, from a frame's first eight bytes."""
    length = int.from_bytes(start[:LENGTH_BYTES], "little")
    if length > MAX_HEADER_BYTES:
        raise InvalidRequest(
            f"The frame claims a header of {length:,} bytes, past the limit of "
            f"{MAX_HEADER_BYTES:,}. Is the body really a frame?"
        )
    return LENGTH_BYTES + length


def _entry(name: str, spec: Any, start: int) -> Entry:
    try:
        dtype, shape, (begin, end) = dtype_of(spec["dtype"]), spec["shape"], spec["data_offsets"]
        for number in (*shape, begin, end):
            if type(number) is not int or number < 0:
                raise ValueError
        if len(shape) > 64:
            raise ValueError
        needed = math.prod(shape) * dtype.itemsize
        if (needed or math.prod(filter(None, shape)) * dtype.itemsize) >= 2**62:
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise InvalidRequest(
            f"The frame's array {name!r} needs a known dtype, a shape and two data_offsets."
        ) from None
    if end - begin != needed:
        raise InvalidRequest(
            f"The frame gives {end - begin:,} bytes to {name!r}, but {dtype} of shape "
            f"{tuple(shape)} takes {needed:,}."
        )
    return Entry(name, dtype, tuple(shape), start + begin, start + end)


def parse_header(head: bytes | bytearray) -> tuple[Message, list[Entry], int]:
    """The fields, the arrays in the order they lie, and the frame's size, from its header."""
    try:
        header = from_json(head[LENGTH_BYTES:])
        fields = from_json(header.pop("__metadata__", {}).get("fields", "{}"))
        if not isinstance(fields, dict):
            raise TypeError("its fields are not an object")
    except (AttributeError, TypeError, ValueError) as error:
        raise InvalidRequest(f"The frame's header is not a valid JSON object: {error}.") from None
    if len(header) > MAX_ARRAYS:
        raise TooLarge(f"A frame holds at most {MAX_ARRAYS:,} arrays.")
    size = len(head)
    entries = sorted([_entry(name, spec, size) for name, spec in header.items()], key=_span)
    for entry in entries:
        if entry.begin != size:
            raise InvalidRequest(f"The frame's array {entry.name!r} leaves a gap or overlaps.")
        size = entry.end
    return fields, entries, size


def _wrong_size(received: int, promised: int) -> InvalidRequest:
    fault = "is cut off" if received < promised else "runs on"
    return InvalidRequest(
        f"The frame {fault}: its header describes {promised:,} bytes, but it has {received:,}."
    )


def decode(frame: AnyArray) -> Message:
    """The message in a whole frame of uint8. Its arrays are views of `frame`."""
    end = header_end(frame[:LENGTH_BYTES].tobytes())
    if end > len(frame):
        raise _wrong_size(len(frame), end)
    message, entries, size = parse_header(frame[:end].tobytes())
    if size != len(frame):
        raise _wrong_size(len(frame), size)
    for entry in entries:
        _put(message, entry.name, entry.view(frame))
    return message


class Reader:
    """Reads a frame as it streams in. Each array gets its own memory, and is written once."""

    def __init__(
        self,
        limit: int,
        setting: str,
        length: int | None = None,
        allocate: Callable[..., AnyArray] = np.empty,
    ) -> None:
        self._allocate = allocate
        self._limit, self._setting, self._length = limit, setting, length
        self._head = bytearray()
        self._message: Message | None = None
        self._unfilled: list[AnyArray] = []  # Byte views, the next to fill last.
        self._received, self._size = 0, LENGTH_BYTES

    def feed(self, chunk: bytes) -> None:
        self._received += len(chunk)
        if self._message is None:
            self._head += chunk
            if len(self._head) >= LENGTH_BYTES:
                self._size = header_end(self._head)
            if len(self._head) < self._size:
                return
            chunk = bytes(self._head[self._size :])
            self._open(self._head[: self._size])
        if self._received > self._size:
            raise _wrong_size(self._received, self._size)
        data = np.frombuffer(chunk, np.uint8)
        while len(data):
            target = self._unfilled.pop()
            target[: len(data)] = data[: len(target)]
            if len(target) > len(data):
                self._unfilled.append(target[len(data) :])
            data = data[len(target) :]

    def _open(self, head: bytearray) -> None:
        self._message, entries, self._size = parse_header(head)
        if self._length not in (None, self._size):
            raise _wrong_size(self._length or 0, self._size)
        if self._size > self._limit:
            raise body_too_large(self._limit, self._setting)
        for entry in reversed(entries):
            array = self._allocate(entry.shape, entry.dtype)
            _put(self._message, entry.name, array)
            self._unfilled.append(array.reshape(-1).view(np.uint8))

    def finish(self) -> Message:
        if self._message is None or self._received < self._size:
            raise _wrong_size(self._received, self._size)
        return self._message


def body_too_large(limit: int, setting: str) -> TooLarge:
    return TooLarge(f"The request's body is larger than {limit:,} bytes (the setting {setting}).")
