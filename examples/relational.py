"""From three tables to a temporal model, and its predictions back as a table.

Will an order be returned? That depends on what its customer bought before, three links away.
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import torch
from torch_geometric.nn import HeteroConv, SAGEConv

import graphtap
from graphtap import Nodes

rng, WIDTH = np.random.default_rng(0), 32
torch.manual_seed(0)
taste, style = rng.choice([-1, 1], 1000), rng.choice([-1, 1], 200)  # Nobody has stored the tastes.
buyer, item = rng.integers(0, [[1000], [200]], (2, 40_000))
is_bought = (taste[buyer] == style[item]) | (rng.random(40_000) < 0.3)
buyer, item = buyer[is_bought], item[is_bought]
tables = {
    "customers": {"customer_id": [f"c{n}" for n in range(1000)], "age": rng.random(1000)},
    "products": {"sku": np.arange(200) + 5000, "style": style, "price": rng.random(200)},
    "orders": {
        "order_id": [f"o{n}" for n in range(len(buyer))],
        "customer_id": [f"c{n}" for n in buyer],
        "sku": item + 5000,
        "quantity": rng.integers(1, 3, len(buyer)),
        "placed_at": np.datetime64("2025-01-01", "s") + rng.integers(0, 365 * 86400, len(buyer)),
        "returned": taste[buyer] != style[item],
    },
}


class Model(torch.nn.Module):
    def __init__(self, edge_types):
        super().__init__()
        self.convs = torch.nn.ModuleList(
            HeteroConv({kind: SAGEConv((-1, -1), WIDTH) for kind in edge_types}) for _ in range(3)
        )
        hidden = torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU()
        self.head = torch.nn.Sequential(*hidden, torch.nn.Linear(WIDTH, 1))

    def forward(self, batch):
        rows = batch.x_dict
        for conv, layer in zip(self.convs, batch.layers(), strict=True):
            rows = {t: h.relu() for t, h in conv(layer.pair(rows), layer.edge_index).items()}
        return self.head(rows["order"]).squeeze(1)


with graphtap.local() as client, tempfile.TemporaryDirectory() as folder:
    for name, columns in tables.items():
        pyarrow.parquet.write_table(pa.table(columns), Path(folder, f"{name}.parquet"))
    graph = client.load_graph(
        "shop",
        nodes={
            "customer": Nodes(f"{folder}/customers.parquet", features={"x": ["age"]}),
            "product": Nodes(
                f"{folder}/products.parquet", key="sku", features={"x": ["style", "price"]}
            ),
            "order": Nodes(
                f"{folder}/orders.parquet",
                time="placed_at",
                features={"x": ["quantity"]},
                links={"customer_id": "customer", "sku": "product"},
            ),
        },
    )
    # Each order is a seed at its own time: it sees its own links, and only earlier orders.
    options = {"time_attr": "time", "node_data": ["x"], "seed_data": ["returned"], "output": "pyg"}
    fanouts = {"customer_id": [0, 10, 0], "sku": [0, 0, 0], "*": [1, 0, 1]}
    autumn = np.datetime64("2025-10-01", "s").astype(int)
    is_early = graph.take("time", type="order") < autumn
    loader = graph.loader(
        ("order", is_early), fanouts, batch_size=256, shuffle=True, random_seed=0, **options
    )

    model = Model(next(iter(loader)).edge_types)
    model(next(iter(loader)))  # Sets the layers' widths.
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(4):
        for batch in loader:
            optimizer.zero_grad()
            labels = batch["order"].returned.float()
            torch.nn.functional.binary_cross_entropy_with_logits(model(batch), labels).backward()
            optimizer.step()

    with torch.no_grad():
        batches = graph.loader("order", fanouts, batch_size=4096, **options)
        risk = torch.cat([model(batch).sigmoid() for batch in batches])
    graph.with_node_data({"risk": risk}, type="order").export(f"{folder}/out")

    scored = pyarrow.parquet.read_table(f"{folder}/out/order.parquet").filter(~is_early)
    print(*scored.select(["id", "risk", "returned"]).slice(0, 3).to_pylist(), sep="\n")
    is_right = (scored["risk"].to_numpy() > 0.5) == scored["returned"].to_numpy()
    print(f"Later orders predicted rightly, where 0.77 is chance: {is_right.mean():.3f}")
