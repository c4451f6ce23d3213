"""Keys are numbered as `numpy.unique` would, however little memory there is."""

import numpy as np
import pyarrow as pa
import pytest

from graphtap.ingest.numbering import number, scattered
from graphtap.ingest.workspace import Workspace
from graphtap.protocol.streamed import Streamed

RNG = np.random.default_rng(0)
IDS = RNG.integers(0, 500_000, 900_000)


def spelled(ids, widths):
    return [
        f"{n:x}".rjust(width, "é") for n, width in zip(ids.tolist(), widths.tolist(), strict=True)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: pa.array(IDS - 9, mask=IDS % 11 == 0),
        lambda: pa.array(IDS << 40),
        lambda: pa.array(IDS.astype(np.uint64) << 45, mask=IDS % 11 == 0),
        lambda: pa.array(spelled(IDS, IDS % 7), mask=IDS % 11 == 0),
        lambda: pa.array(spelled(IDS % 999, np.arange(len(IDS)) // 25_000)),  # Ever longer.
        lambda: pa.array(np.array(["", "a", "a\0", "a\0\0"], object)[IDS % 4]),
    ],
)
def test_codes_are_places_among_the_sorted_values(make):
    keys = make()
    halves = keys[:700_001], keys[700_001:]
    columns = [
        lambda own=own: (own[at : at + 100_000] for at in range(0, len(own), 100_000))
        for own in halves
    ]
    with Workspace(limit=1) as workspace:
        values, codes = number(workspace, columns, keys.type)
        found = np.concatenate([each.whole() for each in codes])
    given = keys.to_pylist()
    expected = sorted(set(given) - {None})
    assert values.to_pylist() == expected
    places = {None: -1} | {key: place for place, key in enumerate(expected)}
    assert found.tolist() == [places[key] for key in given]


def test_rows_are_put_in_order_a_window_at_a_time():
    rows, places = RNG.random((50_000, 200), np.float32), RNG.permutation(60_000)[:50_000]
    expected = np.full((60_000, 200), -1, np.float32)
    expected[places] = rows
    with Workspace(limit=1) as workspace:
        assert expected.nbytes > workspace.share
        found = scattered(workspace, Streamed.of(rows), Streamed.of(places), 60_000, -1).whole()
    np.testing.assert_array_equal(found, expected)
