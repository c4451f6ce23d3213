"""The example service scores as its model does offline, and as plain Python does from events."""

import asyncio

import httpx
import numpy as np
import pytest

from examples import scoring_service as service
from support.servers import fresh_name

RNG = np.random.default_rng(0)
WEIGHTS = {"edge": RNG.normal(0, 0.3, (2, 4)), "layers": RNG.normal(0, 0.5, (2, 4, 4))}
WEIGHTS["out"] = RNG.normal(size=4)
PAYMENTS = [
    {"id": f"p{number}", "amount": RNG.random() * 90, "time": int(time)}
    | dict(
        zip(("payer", "payee"), RNG.choice(list("abcdef"), 2, replace=False).tolist(), strict=True)
    )
    for number, time in enumerate(RNG.permutation(60))  # Out of order, so the version matters.
]


def by_hand(payments, account, now):
    def latest(node):
        own = [p for p in payments if node in (p["payer"], p["payee"]) and p["time"] < now]
        return sorted(own, key=lambda p: p["time"])[-10:]

    def row(node, depth):
        if not depth or not latest(node):
            return np.zeros(4)
        messages = [
            row(p["payee" if p["payer"] == node else "payer"], depth - 1)
            + np.log1p([p["amount"], now - p["time"]]) @ WEIGHTS["edge"]
            for p in latest(node)
        ]
        return np.tanh(np.mean(messages, 0) @ WEIGHTS["layers"][depth - 1])

    return 1 / (1 + np.exp(-row(account, 2) @ WEIGHTS["out"]))


def test_online_scores_equal_offline_ones_on_the_same_version(cpu, monkeypatch):
    monkeypatch.setattr(service, "TIMEOUT", 300)  # Kernels may still be compiling.
    app = service.create_app(WEIGHTS, cpu.url, name := fresh_name())

    async def pay():
        transport = httpx.ASGITransport(app)
        http = httpx.AsyncClient(transport=transport, base_url="http://service")
        async with app.router.lifespan_context(app), http:
            replies = [await http.post("/payments", json=each) for each in [*PAYMENTS, PAYMENTS[0]]]
            replies += [await http.get(f"/accounts/{key}?time=99") for key in ("a", "nobody")]
            assert (await http.post("/payments", json=PAYMENTS[0] | {"time": 1})).status_code == 409
            for time in (-(2**63), 1_700_000_000_000):
                wrong = PAYMENTS[0] | {"id": "other", "time": time}
                assert (await http.post("/payments", json=wrong)).status_code == 422
        return [reply.raise_for_status().json() for reply in replies]

    *answers, _, known, unknown = asyncio.run(pay())
    assert cpu.graph(name).num_edges == len(PAYMENTS)
    assert unknown == {"risk": None, "version": answers[-1]["version"]}
    assert known["risk"] == pytest.approx(by_hand(PAYMENTS, "a", 99), rel=1e-12)
    assert len({answer["risk"] for answer in answers}) > 40
    for count, (payment, answer) in enumerate(zip(PAYMENTS, answers, strict=True), 1):
        graph, so_far = cpu.graph(name, version=answer["version"]), PAYMENTS[:count]
        asked = [each["payer"] for each in so_far], [each["time"] for each in so_far]
        offline = service.offline_scores(WEIGHTS, graph, *asked)[-1]
        expected = by_hand(so_far, payment["payer"], payment["time"])
        assert [offline, expected] == pytest.approx([answer["risk"]] * 2, rel=1e-12)
