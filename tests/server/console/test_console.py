"""What the console and /docs do, in a real browser."""

import re
import shlex
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

import graphtap
from support import servers
from support.cli import GRAPHTAP
from support.console import (
    KEYS,
    MARKUP,
    assert_snippets_give_the_drawing,
    rerun,
    ring,
    route,
    sample,
    send,
)


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
@pytest.mark.parametrize("name", KEYS)
def test_seeds_are_typed_and_nodes_shown_by_key(admin, visit, name):
    page, keys = visit(admin.url, f"/#{name}"), list(map(str, KEYS[name]))
    expect(page.locator("[name=seed]")).to_have_value(keys[0])
    for key, following in zip(keys, keys[1:] + keys[:1], strict=True):
        assert sample(page, key, "1") == [key, following]
        assert page.locator("#drawing text").all_text_contents() == [key, following]
        assert_snippets_give_the_drawing(page)
    page.locator("#drawing circle").last.click()
    expect(page.locator("#drawing circle").last).to_have_text(keys[1])
    assert page.locator("img").count() == 0


@pytest.mark.slow
def test_bad_input_is_named_and_draws_nothing(admin, visit):
    page = visit(admin.url, "/#tens")
    assert sample(page, 10)
    for seed, fanouts, error in [
        (2, "1", "There is no key 2."),  # It is an id.
        ("ann", "1", '"ann" is none'),
        ("", "1", '"" is none'),
        (2**64, "1", "keys: "),
        (10, "1.5", "Fan-outs are integers"),
    ]:
        assert sample(page, seed, fanouts) == []
        assert error in page.inner_text("#sample-error")


@pytest.mark.slow
def test_a_seed_is_suggested_though_most_nodes_are_removed(admin, visit):
    graph = ring(admin, "sparse", [f"{i:03}" for i in range(320)])
    graph.remove_nodes(np.setdiff1d(np.arange(320), [7, 8]))
    page = visit(admin.url, "/#sparse")
    expect(page.locator("[name=seed]")).to_have_value("007")
    assert sample(page) == ["007", "008"]


def test_the_snippets_give_a_random_draw_even_after_a_change(admin, visit):
    graph = admin.create_graph("random", *np.random.default_rng(0).integers(0, 300, (2, 9000)))
    page = visit(admin.url, "/#random")
    expect(page.locator("#degrees")).to_contain_text("Highest")
    page.select_option("[name=direction]", "out")
    assert len(sample(page, 5)) > 20
    graph.remove_nodes([5])
    expect(page.locator("#sample-note")).to_contain_text("Stale")
    assert_snippets_give_the_drawing(page)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").first.click()
    assert page.evaluate("navigator.clipboard.readText()") == page.text_content("#python")
    expect(page.locator("#degrees-note")).to_contain_text("Stale")
    page.get_by_role("button", name="Count again").click()
    expect(page.locator("#degrees")).not_to_have_class(re.compile("stale"))
    expect(page.locator("#degrees-note")).to_be_empty()
    admin.delete_graph("random")
    expect(page.locator("#drawing circle")).to_have_count(0)
    expect(page.locator("#missing")).to_contain_text('no graph "random"')


@pytest.mark.slow
def test_an_address_that_names_no_graph_shows_no_other(admin, visit):
    page = visit(admin.url, "/#typo")
    expect(page.locator("#missing:visible")).to_contain_text('There is no graph "typo"')
    expect(page.locator("#chosen")).to_be_hidden()
    page.get_by_role("link", name="tens").click()
    expect(page.locator("#missing")).to_be_hidden()
    assert sample(page, 10)


@pytest.mark.slow
def test_arrows_point_as_edges_are_stored(admin, visit):
    admin.create_graph("arrows", ["a", "c"], ["b", "a"], keys=["a", "b", "c"])
    page = visit(admin.url, "/#arrows")
    for direction, stored in {"in": ["c", "a"], "out": ["a", "b"]}.items():
        page.select_option("[name=direction]", direction)
        keys = sample(page, "a", "-1")
        dots = page.locator("#drawing circle").all()
        places = [f"{dot.get_attribute('cx')} {dot.get_attribute('cy')}" for dot in dots]
        ends = page.get_attribute("#drawing path", "d").removeprefix("M ").split(" L ")
        assert [keys[places.index(end)] for end in ends] == stored
        assert page.locator("#arrow").count() == 1
    page.select_option("[name=direction]", "both")
    assert sorted(sample(page, "a", "-1")) == ["a", "b", "c"]
    assert page.locator("#arrow").count() == 0
    assert "No arrows" in page.inner_text("#legend")


@pytest.mark.slow
def test_a_typed_sample_has_a_legend(admin, visit):
    page = visit(admin.url, "/#shop")
    expect(page.locator("#schema")).to_contain_text(f"{MARKUP} int64")
    page.select_option("[name=type]", "user")
    assert sample(page, "ann", "-1 -1") == ["ann", "0", "bob"]
    assert page.locator("#legend li").all_text_contents() == [
        "user: 2 nodes",
        f"{MARKUP}: 1 node",
        f"user:buys:{MARKUP}: 2 edges",
        f"{MARKUP}:rev_buys:user: 1 edge",
    ]
    drawn, keyed = (
        [each.get_attribute("fill") for each in page.locator(f"{part} circle").all()]
        for part in ("#drawing", "#legend")
    )
    assert drawn == [*keyed, keyed[0]]
    assert keyed[0] != keyed[1]
    batch, reply = rerun(page)
    assert batch["user"].keys.tolist() == reply["nodes"]["user"]["keys"] == ["ann", "bob"]
    page.select_option("[name=type]", MARKUP)  # It has no keys.
    assert sample(page, 1, "-1") == ["1", "bob"]
    assert rerun(page)[0]["user"].keys.tolist() == ["bob"]
    assert page.locator("img").count() == 0


@pytest.mark.slow
def test_the_first_type_offered_has_neighbours(admin, visit):
    admin.create_graph("one-way", edges={("author", "writes", "paper"): ([1], [0])})
    assert sample(visit(admin.url, "/#one-way"), 0, "1") == ["0", "1"]


@pytest.mark.slow
def test_it_says_what_it_leaves_out(admin, visit):
    stars = {0: range(3, 1003), 1: range(3, 6003), 2: [3] * 4500}
    edges = [(source, centre) for centre, sources in stars.items() for source in sources]
    admin.create_graph("stars", *np.transpose(edges))
    page = visit(admin.url, "/#stars")
    assert len(sample(page, 0, "-1")) == 400
    assert "Left out: 601 nodes" in page.inner_text("#left-out")
    assert_snippets_give_the_drawing(page)
    sample(page, 1, "-1")
    assert "Left out: more than 4,600 nodes" in page.inner_text("#left-out")
    sample(page, 2, "-1")
    assert page.inner_text("#left-out") == "Only 4,000 of the batch's 4,500 edges are drawn."
    assert len(sample(page, 0, "399")) == 400
    assert page.text_content("#left-out") == ""


@pytest.mark.slow
def test_switching_graphs_clears_the_last_one_and_its_late_replies(admin, visit):
    page, held = visit(admin.url, "/#tens"), []
    expect(page.locator("#degrees")).to_contain_text("Highest: 1")
    assert sample(page, 10)
    page.route("**/shop/summary", lambda route: held.append(route))
    with page.expect_request("**/shop/summary"):
        page.get_by_role("link", name="shop").click()
    assert page.locator("#drawing *, #degrees *, #legend *").count() == 0
    assert page.text_content("#python") == ""
    with page.expect_event("requestfailed", lambda request: "shop/summary" in request.url):
        page.get_by_role("link", name="tens").click()
    expect(page.locator("#degrees")).to_contain_text("Highest: 1")


@pytest.mark.slow
def test_history_changes_and_latency_come_in(admin, visit):
    graph = ring(admin, "live", [1, 2, 3])
    graph.tag("first")
    page = visit(admin.url, "/#live")
    expect(page.locator("#history mark")).to_have_text("first")
    expect(page.locator("#degrees")).to_contain_text("Highest")
    for count in (1, 2, 3):
        graph = graph.add_edges([0] * count, [1] * count)
    with pytest.raises(graphtap.InvalidRequest):
        graph.add_edges([0], [99])
    expect(page.locator("#history code")).to_have_text([e.version for e in admin.history("live")])
    expect(page.locator("#history tbody tr").first).to_contain_text("added 3 edgesby admin")
    expect(page.locator("#history")).to_contain_text("added 1 edgeby admin")
    cells = page.locator("#latency tr", has_text="changes").locator("td")
    times = [re.compile(rf"^{sign}[\d.]+ m?s$") for sign in ("", "≤ ", "≤ ")]
    expect(cells).to_have_text(["changes", "4", "1", *times])
    assert "history" not in page.inner_text("#latency")
    bars = page.locator("#rates div", has_text="changes/s").locator("rect")
    assert any(each != "0" for each in bars.all_text_contents())


@pytest.mark.slow
def test_rates_and_latency_follow_from_the_metrics(admin, visit):
    def metrics(buckets, created=1):
        own = 'route="/v1/graphs/{name}/sample"'
        lines = [f"requests_created{{{own}}} {created}", f"request_seconds_sum{{{own}}} 0"]
        lines += [f'request_seconds_bucket{{le="{le}",{own}}} {n}' for le, n in buckets.items()]
        lines += [f"request_seconds_count{{{own}}} {buckets['+Inf']}"]
        return "\n".join(f"graphtap_{line}" for line in lines)

    page = visit(admin.url, token=None)
    texts = [metrics({0.001: 900, 0.01: 900, 3: 900, "+Inf": 900})]
    page.route("**/metrics", lambda route: route.fulfill(body=texts[-1]))
    page.fill("#token", "secret")
    expect(page.locator("#latency")).to_contain_text("No requests")
    texts.append(metrics({0.001: 949, 0.01: 998, 3: 999, "+Inf": 1000}))
    expect(page.locator("#latency td")).to_have_text(
        ["sample", "100", "0", "0 ms", "≤ 10 ms", "≤ 3 s"]
    )
    texts.append(metrics({0.001: 2000, 0.01: 2000, 3: 2000, "+Inf": 2000}, created=2))
    expect(page.locator("#latency")).to_contain_text("No requests")  # Another replica answered.


@pytest.mark.slow
def test_a_new_server_says_what_to_type_and_a_stopped_one_is_stale(visit):
    with servers.start() as client:
        page = visit(client.url, token=None)
        expect(page.locator("#first-command")).to_contain_text("graphtap generate")
        _, *words = shlex.split(page.inner_text("#first-command"))
        subprocess.run([GRAPHTAP, *words, "--nodes=100"], check=True, capture_output=True)
        expect(page.locator("#welcome")).to_be_hidden()
        assert sample(page)
        assert_snippets_give_the_drawing(page)
        expect(page.locator("#rates strong").first).not_to_have_text("\N{EN DASH}")
    expect(page.locator("#notice")).to_contain_text("does not answer. What you see is stale")
    assert page.locator("#rates strong").all_text_contents() == ["\N{EN DASH}"] * 4
    expect(page.locator("main")).not_to_have_css("opacity", "1")


@pytest.mark.slow
def test_the_tab_keeps_its_token_and_a_refused_one_shows_nothing(admin, visit):
    page = visit(admin.url, "/#text", token=None)
    expect(page.locator("#notice")).to_contain_text("needs a token")
    assert page.inner_text("#notice").endswith("missing, wrong or revoked.")
    page.fill("#token", "secret")
    page.reload()
    assert sample(page)[0] == "007"
    assert "secret" not in page.content()
    page.get_by_role("link", name="API").click()
    assert send(route(page, "GET /v1/status"))[0] == 200
    page.get_by_role("link", name="Console").click()
    assert sample(page)
    page.fill("#token", "wrong")
    expect(page.locator("#notice")).to_contain_text("refused this token")
    assert page.locator("#graphs tr, #drawing *, #schema *").count() == 0
    assert visit(admin.url, token=None).input_value("#token") == ""


@pytest.mark.slow
@pytest.mark.parametrize("is_named", [False, True])
def test_a_read_only_token(admin, visit, is_named):
    token = admin.create_token("team", graphs="te*") if is_named else "reads"
    page = visit(admin.url, "/#tens", token)
    assert sample(page, 20) == ["20", "30", "0"]
    assert_snippets_give_the_drawing(page)
    expect(page.locator("#history")).to_contain_text("loaded")
    expect(page.locator("#latency")).to_contain_text("sample")
    assert ("shop" in page.inner_text("#graphs")) != is_named
    page.get_by_role("link", name="API").click()
    deleting = route(page, "DELETE /v1/graphs/{name}")
    deleting.get_by_label("Path").fill("/v1/graphs/tens")
    status, reply = send(deleting)
    assert status == 401
    assert "read-only" in reply


@pytest.mark.slow
def test_both_pages_fit_a_phone(admin, visit):
    long = "w" * 100
    edges = {(long, long, long): ([1], [0])}
    admin.create_graph(
        long, edges=edges, keys={long: [long, "b"]}, node_data={long: {long: [1, 2]}}
    )
    page = visit(admin.url, f"/#{long}")
    page.set_viewport_size({"width": 390, "height": 800})
    assert sample(page) == [long, "b"]
    page.click("#result summary")
    assert fits(page)
    page.get_by_role("link", name="API").click()
    send(route(page, "GET /v1/graphs"))
    page.locator(".route").evaluate_all("routes => routes.forEach(each => each.open = true)")
    assert fits(page)


def test_every_example_works_from_top_to_bottom(admin, visit):
    page = visit(admin.url, "/docs")
    paths = page.request.get(f"{admin.url}/openapi.json").json()["paths"]
    expect(page.locator(".route")).to_have_count(sum(map(len, paths.values())))
    meanings = page.locator(".fields td:last-child").all_text_contents()
    assert len(meanings) > 293
    assert all(meanings)
    for each in page.locator(".route").all():
        status, reply = send(each)
        assert status < 300, (each.locator("summary").inner_text(), reply)


@pytest.mark.slow
def test_bodies_and_replies_travel_as_typed(admin, visit):
    page = visit(admin.url, "/docs")
    broadcast = route(page, "POST /v1/ops/broadcast")
    for values in ("[9007199254740993,-9223372036854775807]", "[1.0,-0.0]"):
        broadcast.get_by_label("Body").fill(body := f'{{"values": {values},\n "sizes": [1, 1]}}')
        with page.expect_request("**/broadcast") as sent:
            assert send(broadcast) == (200, f'{{"values":{values}}}')
        assert sent.value.post_data == body
    broadcast.get_by_label("Body").fill("{")
    assert "not valid JSON" in send(broadcast)[1]

    creating = route(page, "PUT /v1/graphs/{name}")
    creating.get_by_label("Media type").select_option("text/csv")
    assert send(creating)[0] == 200
    assert sample(visit(admin.url, "/#toy"), "bob") == ["bob", "ann"]


@pytest.mark.slow
def test_nested_fields_are_listed_and_can_be_searched(admin, visit):
    page = visit(admin.url, "/docs")
    expect(page.locator(".route").first).to_be_visible()
    page.fill("#filter", "allow_missing")
    expect(page.locator(".route:visible summary")).to_have_text(["POST /v1/graphs/{name}/changes"])
