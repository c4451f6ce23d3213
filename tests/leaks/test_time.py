"""No type shows its future unasked, and no unit is guessed."""

from datetime import UTC, date, datetime, timedelta, timezone
from functools import partial

import httpx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import graphtap
from support.graphs import create

AT_5 = {"time_attr": "t", "seed_time": [5]}
BERLIN = timezone(timedelta(hours=1))


def test_an_edge_type_without_the_time_is_refused_unless_it_is_static(client):
    edges = {("user", "buys", "item"): ([0], [0]), ("user", "returns", "item"): ([1], [0])}
    data = {"buys": {"t": [9]}, "returns": {"time": [9]}}
    graph = create(client, edges=edges, edge_data=data, add_reverse=True)
    with pytest.raises(graphtap.InvalidRequest, match=r"static=\['user:returns:item'\]"):
        graph.sample(("item", [0]), [-1], **AT_5)
    for static in (["returns"], ["returns", "buys"], [("user", "returns", "item")]):
        assert graph.sample(("item", [0]), [-1, -1], static=static, **AT_5)["user"].n_id == [1]
    skipped = {"returns": [0], "*": [-1]}  # Its reverse is out of reach.
    assert not len(graph.sample(("item", [0]), skipped, **AT_5)["user"].n_id)


def test_a_node_type_without_the_time_is_refused_unless_it_is_static(client):
    edges = {("order", "of", "user"): ([0], [0]), ("refund", "to", "user"): ([0], [0])}
    graph = create(client, edges=edges, node_data={"order": {"t": [9]}, "refund": {"time": [9]}})
    with pytest.raises(graphtap.InvalidRequest, match="edges of refund:to:user have no time"):
        graph.sample(("user", [0]), [-1], **AT_5)
    for name in ("refund", "to"):
        batch = graph.sample(("user", [0]), [-1], static=[name], **AT_5)
        assert (batch["refund"].n_id.tolist(), batch["order"].n_id.tolist()) == ([0], [])


def test_an_edge_waits_for_its_own_time_and_its_neighbours(client):
    times = {"edge_data": {"t": [1, 9, 1]}, "node_data": {"t": [0, 0.5, 0.5, 9]}}
    graph = create(client, [1, 2, 3], [0, 0, 0], **times)
    assert graph.sample([0], [-1], **AT_5).n_id.tolist() == [0, 1]


@pytest.fixture
def dated(cpu, tmp_path):
    (tmp_path / "e.csv").write_text("src,dst,t\n1,0,2020-01-01\n2,0,2024-01-01\n")
    return cpu.load_graph("dated", tmp_path / "e.csv")


def seen(graph, **options):
    return graph.sample([0], [-1], time_attr="t", **options).n_id[1:].tolist()


@pytest.mark.parametrize(("factor", "unit"), [(10**3, "milli"), (10**6, "micro"), (10**9, "nano")])
def test_a_number_in_the_wrong_unit_is_refused(dated, factor, unit):
    now = 1640995200 * factor
    with pytest.raises(graphtap.InvalidRequest, match=f"{now}.*1577836800 to 1704067200.*{unit}"):
        seen(dated, seed_time=[now])
    with pytest.raises(graphtap.InvalidRequest, match="time_window runs"):
        seen(dated, seed_time=[1640995200], time_window=now)
    assert (seen(dated, seed_time=[1640995200]), seen(dated, seed_time=[np.inf])) == ([1], [1, 2])


def spellings(moments):
    """Of the same UTC moments."""
    zoned = [moment.replace(tzinfo=UTC).astimezone(BERLIN) for moment in moments]
    return [
        moments,
        zoned,
        np.array(moments, "M8[us]"),
        np.array(moments, "M8[ns]"),
        [np.datetime64(moment) for moment in moments],
        [pd.Timestamp(moment) for moment in zoned],
        pd.Series(moments),
        pd.DatetimeIndex(zoned),
        pd.Series(zoned),
        pd.Series(zoned, dtype=pd.ArrowDtype(pa.timestamp("us", "+01:00"))),
        pa.array(zoned),
        pa.chunked_array([moments]),
        list(pa.array(zoned)),
    ]


@pytest.mark.parametrize("microsecond", [0, 123_457])
def test_every_spelling_of_a_moment_is_the_same_moment(cpu, microsecond):
    moment, tick = datetime(2024, 1, 1, 0, 0, 7, microsecond), timedelta(microseconds=1)
    graphs = [
        create(cpu, [1, 2], [0, 0], edge_data={"t": column})
        for column in spellings([moment - timedelta(1), moment])
    ]
    assert len({graph.version for graph in graphs}) == 1
    assert graphs[0].take("t", [1], on="edges") == moment.replace(tzinfo=UTC).timestamp()
    for at, after in zip(spellings([moment]), spellings([moment + tick]), strict=True):
        assert (seen(graphs[0], seed_time=at), seen(graphs[0], seed_time=after)) == ([1], [1, 2])


def test_dates_work_in_every_call(dated):
    when = np.datetime64("2022-01-01")
    assert seen(dated, seed_time=[when]) == seen(dated, seed_time=date(2022, 1, 1)) == [1]
    batches = list(dated.loader([0, 0], [-1], time_attr="t", seed_time=[when, when + 1000]))
    assert [batch.n_id.tolist() for batch in batches] == [[0, 1], [0, 1, 2]]
    assert batches[0].seed_time.tolist() == [1640995200]
    assert dated.sample_links([1], [-1], time_attr="t", seed_time=[when]).num_sampled_edges == [1]
    assert dated.negatives([0], time_attr="t", seed_time=[when]).item() in (1, 2)
    born = dated.with_node_data({"born": [when, None, when + 1]})
    np.testing.assert_equal(born.take("born"), [1640995200, np.nan, 1641081600])
    assert born.nodes(where={"born": when.astype("M8[ns]")}).tolist() == [0]
    assert (
        not born.with_node_data({"born": [1, 2, 3]}).schema.nodes["node"].columns["born"].datetime
    )


@pytest.mark.parametrize(
    "year",
    [timedelta(366), np.timedelta64(366, "D"), pd.Timedelta(days=366), pa.scalar(timedelta(366))],
)
def test_a_window_is_any_timedelta(dated, year):
    assert seen(dated, seed_time=[date(2025, 1, 1)], time_window=year) == [2]
    assert seen(dated, seed_time=[date(2025, 1, 2)], time_window=year) == []


def test_dates_are_not_compared_with_numbers_in_another_unit(cpu):
    when = {"seed_time": [date(2022, 1, 1)]}
    assert seen(create(cpu, [1, 2], [0, 0], edge_data={"t": [1.6e9, 1.7e9]}), **when) == [1]
    for column in ([2020, 2024], [1.6e12, 1.7e12], [5000, 9 * 10**8]):
        graph = create(cpu, [1, 2], [0, 0], edge_data={"t": column})
        for options in (when, {"seed_time": column[1:], "time_window": timedelta(1)}):
            with pytest.raises(graphtap.InvalidRequest, match="not Unix seconds"):
                seen(graph, **options)


def test_dates_over_http(dated):
    url, body = f"{dated.client.url}/v1/graphs/dated/sample", {"seeds": [0], "num_neighbors": [-1]}
    body |= {"time_attr": "t", "time_window": {"seconds": 86400}}
    for when, found in (("2024-01-01T01:00+01:00", [0]), ("2024-01-01T00:01", [0, 2])):
        assert (
            httpx.post(url, json=body | {"seed_time": [when]}, trust_env=False).json()["n_id"]
            == found
        )


def test_columns_of_one_name_must_share_their_unit(cpu):
    days = np.array(["2020-01-01", "2024-01-01"], "M8[D]")
    graph = create(cpu, [1, 2], [0, 0], edge_data={"t": days}, node_data={"t": [1640995200000] * 3})
    with pytest.raises(graphtap.InvalidRequest, match="in another type it holds dates"):
        seen(graph)
    assert seen(graph.with_node_data({"t": [1640995200, 10**9, 10**9]})) == [1]


def test_a_reverse_of_timed_edges_needs_times_of_its_own(cpu):
    edges = {("u", "buys", "i"): ([0, 0], [0, 1]), ("i", "rev_buys", "u"): ([0, 1], [0, 0])}
    graph = create(
        cpu, edges=edges, edge_data={"buys": {"t": [1, 9]}}, node_data={"i": {"t": [0, 0]}}
    )
    for static in ([], ["u"], ["buys"]):
        with pytest.raises(graphtap.InvalidRequest, match="i:rev_buys:u have no time"):
            graph.sample(("u", [0]), [-1], static=static, **AT_5)


def test_a_window_of_months_is_refused(dated):
    with pytest.raises(graphtap.InvalidRequest, match="whose length varies"):
        seen(dated, seed_time=[0], time_window=np.timedelta64(3, "M"))


@pytest.mark.parametrize(
    ("factor", "finer"), [(1, "milliseconds"), (10**3, "microseconds"), (10**6, "nanoseconds")]
)
def test_a_finer_unit_is_refused_against_plain_unix_times(cpu, factor, finer):
    times = np.array([1_600_000_000, 1_700_000_000]) * factor
    graph, now = create(cpu, [1, 2], [0, 0], edge_data={"t": times}), 1_650_000_000 * factor
    with pytest.raises(graphtap.InvalidRequest, match=f"in {finer}"):
        seen(graph, seed_time=[now * 1000])
    assert seen(graph, seed_time=[now]) == [1]
    assert seen(graph, seed_time=[now + 51_000_000 * factor], time_window=now // 1000) == [2]
    assert seen(graph, seed_time=[2**62]) == [1, 2]


@pytest.mark.parametrize("factor", [10**3, 10**6, 10**9])
def test_a_coarser_unit_is_refused_whatever_the_column_is_called(cpu, factor):
    times, now = np.array([1_600_000_000, 1_700_000_000]) * factor, 1_650_000_000 * factor
    graph = create(cpu, [1, 2], [0, 0], edge_data={"happened": times})
    sample = partial(graph.sample, [0, 0], [-1], time_attr="happened")
    for refused in (
        partial(sample, seed_time=[now, now // 1000]),
        partial(graph.view, before=now // 1000, time_attr="happened"),
        partial(graph.expire, before=now // 1000, time_attr="happened"),
    ):
        with pytest.raises(graphtap.InvalidRequest, match=f"has {now // 1000}, but 'happened'"):
            refused()
    assert sample(seed_time=[now, 0]).n_id.tolist() == [0, 0, 1]


def test_types_whose_times_are_in_two_units_are_refused(cpu):
    edges = {("u", "buys", "i"): ([0], [0]), ("u", "views", "i"): ([1], [0])}
    times = {"buys": {"t": [1_700_000_000_000]}, "views": {"t": [1_800_000_000]}}
    graph = create(cpu, edges=edges, edge_data=times)
    for refused in (
        partial(graph.sample, ("i", [0]), seed_time=1_700_000_000_001),
        partial(graph.sample_links, [0], edge_type="buys"),
    ):
        with pytest.raises(graphtap.InvalidRequest, match="milliseconds in u:buys:i, but seconds"):
            refused(num_neighbors=[-1], time_attr="t")


@pytest.mark.parametrize("factor", [1, 1000])
def test_a_zero_for_an_unknown_time_does_not_hide_the_unit(cpu, factor):
    times = np.array([0, 1_600_000_000, 1_700_000_000]) * factor
    graph = create(cpu, [1, 2, 3], [0, 0, 0], edge_data={"t": times})
    with pytest.raises(graphtap.InvalidRequest, match="Is it in"):
        graph.expire(before=1_650_000_000_000 * factor, time_attr="t")
    with pytest.raises(graphtap.InvalidRequest, match="Is it in"):
        seen(graph, seed_time=[1_650_000_000_000 * factor])
    assert seen(graph, seed_time=[1_500_000_000 * factor]) == [1]


@pytest.mark.parametrize("never", [2**62, 253_402_300_799])
def test_a_time_for_never_is_no_other_unit_and_hides_none(cpu, never):
    edges = {("u", "buys", "i"): ([0, 1, 2], [0, 0, 0]), ("u", "views", "i"): ([3], [0])}
    times = {"buys": {"t": [800_000_000, never, never]}, "views": {"t": [800_000_005]}}
    graph = create(cpu, edges=edges, edge_data=times)
    batch = graph.sample(("i", [0]), [-1], time_attr="t", seed_time=900_000_000)
    assert batch["u"].n_id.tolist() == [0, 3]
    with pytest.raises(graphtap.InvalidRequest, match="in milliseconds"):
        graph.expire(before=700_000_000_000, time_attr="t")


def test_a_third_type_does_not_hide_two_units(cpu):
    times = {"a": 1_700_000_000, "b": 1_700_000_000_000, "c": 300_000_000}
    edges = {("n", name, "n"): ([1], [0]) for name in times}
    graph = create(cpu, edges=edges, edge_data={name: {"t": [t]} for name, t in times.items()})
    with pytest.raises(graphtap.InvalidRequest, match="seconds in n:a:n, but milliseconds"):
        graph.sample(("n", [0]), [-1], time_attr="t", seed_time=1_699_999_995_000)


def test_rows_that_were_removed_say_nothing_of_the_unit(cpu):
    count, now = 5000, 1_700_000_000
    times = np.r_[now, np.arange(count) + now * 1000, now + 9]
    graph = create(cpu, np.ones(count + 2, int), np.zeros(count + 2, int), edge_data={"t": times})
    assert seen(graph, seed_time=[now * 1000]) == [1]
    graph = graph.remove_edges(np.arange(1, count + 1))
    with pytest.raises(graphtap.InvalidRequest, match="in milliseconds"):
        graph.expire(before=now * 1000, time_attr="t")
    assert graph.expire(before=now + 1, time_attr="t").edges().tolist() == [count + 1]


@pytest.mark.parametrize("unknown", [np.nan, 0])
def test_one_time_among_many_unknown_ones_shows_the_unit(cpu, unknown):
    times, ends = np.full(10_000, unknown, float), np.zeros(10_000, int)
    times[1234] = 1.7e9
    graph = create(cpu, ends, ends, edge_data={"t": times})
    with pytest.raises(graphtap.InvalidRequest, match="in milliseconds"):
        graph.expire(before=1.6e12, time_attr="t")


def test_a_column_in_two_units_is_refused(cpu):
    seconds = np.array([1_600_000_000, 1_700_000_000])
    graph = create(cpu, [1, 2, 3, 4], [0] * 4, edge_data={"t": np.r_[seconds, seconds * 1000]})
    for refused in (
        partial(seen, graph, seed_time=[1_650_000_000_000]),
        partial(graph.expire, before=1_650_000_000_000, time_attr="t"),
    ):
        with pytest.raises(graphtap.InvalidRequest, match="but milliseconds in other rows"):
            refused()
    assert seen(graph.remove_edges([2, 3]), seed_time=[1_650_000_000]) == [1]


def test_calendar_numbers_are_not_compared_with_unix_times(cpu):
    edges = {("n", name, "n"): ([1, 2], [0, 0]) for name in "ab"}
    times = {"a": {"t": [1_600_000_000, 1_700_000_000]}, "b": {"t": [20200101, 20300101]}}
    graph = create(cpu, edges=edges, edge_data=times)
    with pytest.raises(graphtap.InvalidRequest, match="numbers like 20200101 in n:b:n"):
        graph.sample(("n", [0]), [-1], time_attr="t", seed_time=1_650_000_000)
    graph = graph.expire(before=1_650_000_000, time_attr="t", edge_type="a")
    assert [graph.edges(edge_type=name).tolist() for name in "ab"] == [[1], [0, 1]]


@pytest.mark.parametrize(
    "times", [[20200101, 20300101], [2020, 2030], np.float16([60, 180]), [True, True]]
)
def test_a_unix_time_does_not_expire_every_row_of_smaller_numbers(cpu, times):
    graph = create(cpu, [1, 2], [0, 0], edge_data={"t": times})
    with pytest.raises(graphtap.InvalidRequest, match="or inf, to remove them all"):
        graph.expire(before=1_650_000_000, time_attr="t")
    assert graph.expire(before=np.inf, time_attr="t").num_edges == 0


def test_milliseconds_that_were_read_as_seconds_are_no_datetime(cpu, dated):
    wrong = np.array([1_650_000_000_000], "M8[s]")
    for refused in (
        partial(seen, dated, seed_time=wrong),
        partial(dated.view, before=wrong[0], time_attr="t"),
        partial(dated.expire, before=wrong[0], time_attr="t"),
        partial(dated.add_edges, [1], [0], edge_data={"t": wrong}),
    ):
        with pytest.raises(graphtap.InvalidRequest, match="up to the year 9999"):
            refused()
    early = create(cpu, [1, 2], [0, 0], edge_data={"t": [200_000_000, 300_000_000]})
    assert seen(early, seed_time=datetime.max) == seen(dated, seed_time=datetime.max) == [1, 2]


@pytest.mark.parametrize("form", [pd.Series, pd.Index, pd.array, pd.Categorical])
def test_a_period_is_its_start(cpu, form):
    months = form(pd.period_range("2024-01", periods=2, freq="M"))
    graph = create(cpu, [1, 2], [0, 0], edge_data={"t": months})
    assert graph.take("t", on="edges").tolist() == [1704067200, 1706745600]


def test_no_change_leaves_a_row_without_its_time(cpu):
    days = np.array(["2024-01-01T00:00:00.5", "NaT"], "M8[ms]")
    columns = {"edge_data": {"time": days[:1]}, "node_data": {"time": days[[0, 0]]}}
    graph = create(cpu, [1], [0], **columns)
    for refused in (
        partial(graph.add_edges, [1], [0], edge_data={"time": days[1:]}),
        partial(graph.set_node_data, [0], {"time": days[1:]}),
        partial(graph.set_node_data, [0], {"time": pd.Series([None], dtype="string")}),
        partial(graph.add_nodes, 1, allow_missing=True),
    ):
        with pytest.raises(graphtap.InvalidRequest, match="needs its time"):
            refused()
    with_gaps = graph.with_node_data({"time": days})
    assert with_gaps.add_nodes(1, allow_missing=True).num_nodes == 3


def test_two_bursts_of_times_from_a_start_are_no_dates(cpu):
    times = np.random.default_rng(0).integers(0, 3600 * 10**6, 500)
    times[300:] += 30 * 86_400 * 10**6
    graph = create(cpu, np.arange(1, 501), np.zeros(500, int), edge_data={"t": times})
    assert len(seen(graph, seed_time=times[-1:])) == (times < times[-1]).sum()


def test_a_type_that_ends_early_can_expire_with_the_others(cpu):
    edges, day = {("n", name, "n"): ([1, 2], [0, 0]) for name in "ab"}, 86_400_000
    dates = np.array([["1950", "1970-06"], ["1980", "2020"]], "M8[s]")
    for times, before in ([[1, 9000], [5, 30 * day]], 10 * day), (dates, date(2000, 1, 1)):
        graph = create(cpu, edges=edges, edge_data={"a": {"t": times[0]}, "b": {"t": times[1]}})
        graph = graph.expire(before=before, time_attr="t")
        assert [graph.edges(edge_type=name).tolist() for name in "ab"] == [[], [1]]


def test_times_that_count_from_a_start_are_no_dates(cpu):
    times = np.random.default_rng(0).integers(0, 9 * 10**11, 5000)
    graph = create(cpu, np.arange(1, 5001), np.zeros(5000, int), edge_data={"t": times})
    for now in 5 * 10**8, 5 * 10**9, 5 * 10**11, 10**12:
        assert sorted(seen(graph, seed_time=[now])) == (np.flatnonzero(times < now) + 1).tolist()


def test_no_limit_hides_no_wrong_unit_and_is_itself_no_date(cpu):
    graph = create(cpu, [1, 2], [0, 0], edge_data={"t": [1_600_000_000_000, 4_102_444_800_000]})
    assert seen(graph, seed_time=[2**62]) == [1, 2]
    with pytest.raises(graphtap.InvalidRequest, match="in microseconds"):
        graph.sample([0, 0], [-1], time_attr="t", seed_time=[1_650_000_000_000_000, 2**62])


@pytest.mark.parametrize("factor", [1, 1000])
def test_a_missing_time_neither_stops_an_expiry_nor_hides_the_unit(cpu, factor):
    times = np.array([1.6e9, np.nan, 1.7e9]) * factor
    columns = {"edge_data": {"t": times}, "node_data": {"t": ["text", "is", "no", "time"]}}
    graph = create(cpu, [1, 2, 3], [0, 0, 0], **columns)
    with pytest.raises(graphtap.InvalidRequest, match="Is it in"):
        graph.expire(before=1.65e12 * factor, time_attr="t")
    before = date(2022, 1, 1) if factor == 1 else 1.65e12
    assert graph.expire(before=before, time_attr="t").edges().tolist() == [1, 2]


def test_a_narrow_float_does_not_round_the_present_into_the_past(cpu):
    graph = create(cpu, [1, 2], [0, 0], edge_data={"t": np.float32([1.6e9, 1_700_000_050])})
    assert seen(graph, seed_time=[1_700_000_050]) == [1]
