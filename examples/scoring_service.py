"""Scores each payment as it is recorded, with the sampler that the model was trained on.

    python examples/scoring_service.py weights.npz
    curl localhost:8000/payments --json '{"id": "p1", "payer": "ann", "payee": "bob",
                                          "amount": 9.5, "time": 1700000000}'

It needs `graphtap serve`, or GRAPHTAP_URL. The file has the arrays that `score` names.
"""

import sys
from contextlib import asynccontextmanager
from typing import Annotated

import numpy as np
import uvicorn
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

import graphtap

TIMEOUT = 1.0
# Training and serving share these. A seed sees only the payments from before its own time.
SAMPLING = {"num_neighbors": [10, 10], "direction": "both", "strategy": "last"}
SAMPLING |= {"time_attr": "time", "edge_data": ["amount", "time"]}


def score(weights, batch):
    """A risk for each seed, from two rounds of message passing.

    `edge` is [2, width], `layers` is [2, width, width] and `out` is [width].
    """
    neighbor, node = batch.edge_index
    age = batch.seed_time[batch.batch[node]] - batch.edge_data["time"]
    edges = np.log1p(np.stack([batch.edge_data["amount"], age], 1)) @ weights["edge"]
    counts = np.bincount(node, minlength=len(batch.n_id)).clip(1)[:, None]
    rows = np.zeros((len(batch.n_id), len(weights["out"])))
    for layer in weights["layers"]:
        sums = np.zeros_like(rows)
        np.add.at(sums, node, rows[neighbor] + edges)
        rows = np.tanh(sums / counts @ layer)
    return 1 / (1 + np.exp(-rows[batch.seed_index] @ weights["out"]))


def offline_scores(weights, graph, accounts, times):
    """What a training or an evaluation job computes."""
    loader = graph.loader(keys=accounts, seed_time=times, batch_size=256, **SAMPLING)
    return np.concatenate([score(weights, batch) for batch in loader])


Time = Annotated[int, Field(ge=0, lt=2**33)]  # Unix seconds, and not milliseconds.


class Payment(BaseModel):
    id: str = Field(min_length=1, max_length=64)
    payer: str
    payee: str
    amount: float = Field(ge=0, allow_inf_nan=False)
    time: Time


def create_app(weights, url=None, name="payments"):
    @asynccontextmanager
    async def lifespan(app):
        async with graphtap.connect_async(url) as client:
            columns = {"amount": np.zeros(0), "time": np.zeros(0, np.int64)}
            await client.create_graph(
                name, [], [], keys=["bank"], edge_data=columns, if_exists="reuse"
            )
            app.state.graph = await client.graph(name, follow=True)
            yield

    app = FastAPI(lifespan=lifespan)

    @app.exception_handler(graphtap.GraphtapError)
    async def pass_on(request, error):
        return JSONResponse({"detail": str(error)}, error.status)

    async def risk_of(graph, account, time):
        batch = await graph.sample(
            keys=[account], seed_time=time, on_missing="skip", timeout=TIMEOUT, **SAMPLING
        )
        risk = score(weights, batch).item() if batch.found[0] else None
        return {"risk": risk, "version": batch.version}

    @app.post("/payments")
    async def record(payment: Payment):
        """The payer's risk. A payment that is sent again, by its id, is recorded once."""
        ends, row = (
            [payment.payer, payment.payee],
            {"amount": [payment.amount], "time": [payment.time]},
        )
        async with app.state.graph.changes(change_id=payment.id, timeout=TIMEOUT) as change:
            change.add_nodes(keys=sorted(set(ends)), if_exists="keep")
            change.add_edges(ends[:1], ends[1:], by_key=True, edge_data=row)
        return await risk_of(change.graph, payment.payer, payment.time)

    @app.get("/accounts/{account}")
    async def look_up(account: str, time: Time):
        """Its risk at that time, or null for an account that has made and had no payment."""
        return await risk_of(app.state.graph, account, time)

    return app


if __name__ == "__main__":
    uvicorn.run(create_app(dict(np.load(sys.argv[1]))))
