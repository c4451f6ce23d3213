"""Coverage-guided fuzzing of the frame reader: `python fuzz_frames.py -max_total_time=180`.

It needs atheris, and is not part of the suite.
"""

import contextlib
import sys

import atheris
import numpy as np

with atheris.instrument_imports(include=["graphtap"]):
    from graphtap import GraphtapError
    from graphtap.protocol import frames

SAMPLE = b"".join(frames.Layout({"x": [np.arange(2)], "d": {"y": np.ones((1, 2), "f2")}, "n": 1}))


def read(data):
    """As given, and spliced into a valid frame, which random bytes would seldom reach."""
    at = int.from_bytes(data[:2], "little") % len(SAMPLE)
    for frame in (data, SAMPLE[:at] + data[2:] + SAMPLE[at + len(data[2:]) :]):
        with contextlib.suppress(GraphtapError):
            frames.decode(np.frombuffer(frame, np.uint8))
        with contextlib.suppress(GraphtapError):
            reader = frames.Reader(1 << 20, "limit")
            reader.feed(frame[:at])
            reader.feed(frame[at:])
            reader.finish()


atheris.Setup(sys.argv, read)
atheris.Fuzz()
