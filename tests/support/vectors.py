import json
from pathlib import Path

import numpy as np
import pytest

import graphtap

FOLDER = Path(__file__).parents[1] / "vectors"


def _array(fields):
    if fields.keys() != {"dtype", "shape", "data"} or not isinstance(fields["dtype"], str):
        return fields
    return np.array(fields["data"], fields["dtype"]).reshape(fields["shape"])


def cases(*ops):
    found = [
        case | {"op": op}
        for op in ops
        for case in json.loads((FOLDER / f"{op}.json").read_text(), object_hook=_array)["cases"]
        if not case["name"].startswith("quirk_")
    ]
    return pytest.mark.parametrize("case", found, ids=lambda case: f"{case['op']}-{case['name']}")


def check(case, run):
    """`run(**inputs, **params)` must give every recorded output, or be refused as recorded."""
    if case["name"].startswith("error_"):
        with pytest.raises(graphtap.InvalidRequest):
            run(**case["inputs"], **case["params"])
        return
    got = run(**case["inputs"], **case["params"])
    for name, expected in case["outputs"].items():
        assert np.shape(got[name]) == expected.shape, name
        if expected.dtype.kind == "f":
            assert got[name].dtype == expected.dtype
            np.testing.assert_allclose(got[name], expected, rtol=1e-4, atol=1e-5, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], expected, err_msg=name)
