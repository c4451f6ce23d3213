"""What the SDK says of a value that is no time."""

import re

import numpy as np
import pandas as pd
import pytest

import graphtap
from support.servers import fresh_name


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("2024-02-01", "holds text, such as '2024-02-01'"),
        (pd.Series(["2024-02-01"]), "holds text, such as '2024-02-01'"),
        (pd.NaT, "has a missing time (NaT)"),
        ([None], "has a missing time (None)"),
    ],
)
def test_the_error_names_the_cause_and_what_works(cpu, value, cause):
    days = np.array(["2024-01-01", "2024-03-01"], "datetime64[D]")
    graph = cpu.create_graph(fresh_name(), [1, 2], [0, 0], edge_data={"t": days})
    with pytest.raises(graphtap.InvalidRequest, match=re.escape(f"before {cause}")):
        graph.view(before=value, time_attr="t")
    with pytest.raises(graphtap.InvalidRequest, match=re.escape(f"seed_time {cause}")) as caught:
        graph.sample([0], [-1], time_attr="t", seed_time=value)
    advised = eval(re.search(r"np\..*\)", str(caught.value))[0])
    assert graph.sample([0], [-1], time_attr="t", seed_time=advised).n_id.tolist() == [0, 1]
