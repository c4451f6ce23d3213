"""Graphs for the console to show, and what a user does on its pages."""

import json
import re
import subprocess

import numpy as np
from playwright.sync_api import expect

PATIENCE_MS = 60_000  # A first request may compile its kernels.
MARKUP = "<img src=x>'"
TEXT_KEYS = ["007", "7", 'say "hi"', "O'Neil, Ann", " two  spaces ", MARKUP, "$(id) `id` \\n"]
TEXT_KEYS += ["naïve 🙂\u00a0\u2028", "1e3", ""]
KEYS = {
    "tens": [10, 20, 30, 0, 1],
    "text": TEXT_KEYS,
    "signed": [2**53 + 1, 2**53, -(2**63), 2**63 - 1, -5],
    "unsigned": [2**64 - 1, 2**64 - 2, 3],
}


def ring(client, name, keys):
    """Each node has an edge from the next."""
    ids = np.arange(len(keys))
    return client.create_graph(name, np.roll(ids, -1), ids, keys=keys)


def sample(page, seed=None, fanouts="6, 4"):
    expect(page.locator("#seed-kind")).to_have_text(re.compile("key|id"))
    if seed is not None:
        page.fill("[name=seed]", str(seed))
    page.fill("[name=fanouts]", fanouts)
    page.get_by_role("button", name="Sample", exact=True).click()
    expect(page.locator("#result:visible, #sample-error:visible")).to_have_count(1)
    return page.locator("#drawing circle").all_text_contents()


def rerun(page):
    """What the two snippets give when they are run as they are."""
    exec(page.text_content("#python"), names := {})
    names["client"].close()
    command = ["bash", "-c", page.text_content("#curl")]
    return names["batch"], json.loads(subprocess.check_output(command))


def assert_snippets_give_the_drawing(page):
    drawn, (batch, reply) = page.locator("#drawing circle").all_text_contents(), rerun(page)
    assert drawn
    assert drawn == list(map(str, batch.keys.tolist())) == list(map(str, reply["keys"]))
    assert batch.edge_index.tolist() == reply["edge_index"]
    assert page.locator("#drawing path").count() == batch.edge_index.shape[1]


def route(page, title):
    found = page.locator(".route", has=page.get_by_text(title, exact=True))
    found.locator("summary").click()
    return found


def send(route):
    route.locator("button").dispatch_event("click")  # It need not be open, or in view.
    status = route.locator("output", has_text="Status").text_content(timeout=PATIENCE_MS)
    return int(status[-3:]), route.locator("pre").text_content()
