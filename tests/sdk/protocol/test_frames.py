import json

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from graphtap import GraphtapError
from graphtap.protocol import frames
from graphtap.protocol.arrays import DTYPE_NAMES, dtype_of
from graphtap.protocol.streamed import PIECE_BYTES

shapes = array_shapes(min_dims=1, min_side=0, max_side=4)
any_array = arrays(
    st.sampled_from([d for d in map(dtype_of, DTYPE_NAMES) if d.itemsize < 16 and d.kind != "V"]),
    shapes,
)
keys = st.text("ab/~01é", max_size=4)
values = st.recursive(
    any_array | st.integers(-(2**63), 2**64 - 1) | keys | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)


def encode(message):
    return b"".join(frames.Layout(message))


def read(data, step=7):
    reader = frames.Reader(2**20, "limit")
    for begin in range(0, len(data), step):
        reader.feed(data[begin : begin + step])
    return reader.finish()


def decode(data):
    return frames.decode(np.frombuffer(data, np.uint8))


@given(st.dictionaries(keys, values), st.integers(1, 300))
def test_a_message_survives_however_it_is_cut(message, step):
    np.testing.assert_equal(read(encode(message), step), message)
    np.testing.assert_equal(decode(encode(message)), message)


@given(st.dictionaries(st.text("abc", min_size=1), any_array, min_size=1))
def test_safetensors_reads_our_frames_and_we_read_its_files(columns):
    np.testing.assert_equal(safetensors.numpy.load(encode(columns)), columns)
    np.testing.assert_equal(read(safetensors.numpy.save(columns)), columns)
    assert all(e.begin % e.dtype.itemsize == 0 for e, _ in frames.Layout(columns).arrays)


def test_large_strided_and_converted_arrays_go_in_pieces():
    wide = np.arange(6_000_000).reshape(-1, 3)
    layout = frames.Layout({"a": wide.T[:2].T, "b": frames.Streamed.of(wide[:, 1], np.dtype("i4"))})
    assert max(map(len, layout)) <= PIECE_BYTES
    np.testing.assert_equal(decode(b"".join(layout)), {"a": wide[:, :2], "b": wide[:, 1]})


@pytest.mark.parametrize("reader", [read, decode])
@given(st.data())
def test_a_damaged_frame_is_read_or_refused(reader, data):
    frame = bytearray(encode({"x": [np.arange(3)], "d": {"y": np.ones((2, 2), "f2")}, "n": 1}))
    for _ in range(data.draw(st.integers(1, 3))):
        frame[data.draw(st.integers(0, len(frame) - 1))] = data.draw(st.sampled_from(b'09-[{",/\0'))
    try:
        assert isinstance(reader(bytes(frame)), dict)
    except GraphtapError as error:
        assert "frame" in str(error) or "body" in str(error)  # noqa: PT017


def with_header(header, body=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + body


def array(shape, offsets, dtype="I64"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize("reader", [read, decode])
@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (b"", "cut off"),
        (with_header({})[:-1], "cut off"),
        (with_header({"a": array([2], [0, 16])}, bytes(15)), "cut off"),
        (with_header({"a": array([2], [0, 16])}, bytes(17)), "runs on"),
        (with_header({"a": array([3], [0, 16])}, bytes(16)), "takes 24"),
        (with_header({"a": array([-2], [0, 16])}, bytes(16)), "needs a known dtype, a shape"),
        (with_header({"a": array([0, 2**62], [0, 0])}), "needs a known dtype, a shape"),
        (with_header({"a": array([2], [0, 16], "PICKLE")}, bytes(16)), "needs a known dtype"),
        (with_header({"a": array([1], [8, 16])}, bytes(16)), "gap or overlaps"),
        (with_header({"a": array([1], [0, 8]), "b": array([1], [0, 8])}, bytes(8)), "overlaps"),
        (with_header({"a": array([0], [0, 0]), "a/b": array([0], [0, 0])}), "has no place"),
        (with_header([1]), "not a valid JSON object"),
        (b'{"seeds": [1, 2, 3]}', "really a frame"),
    ],
)
def test_a_lying_frame_names_its_fault(reader, frame, cause):
    with pytest.raises(GraphtapError, match=cause):
        reader(frame)
