"""Print the accuracies of the SAINT and SIGN examples' models when PyG feeds them.

Its SAINT sampler needs torch_sparse, so use the interpreter of the environment `sparse`.
"""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.loader import GraphSAINTRandomWalkSampler
from torch_geometric.transforms import SIGN

EXAMPLES = Path(__file__).parents[2] / "examples"
saint, sign = (runpy.run_path(str(EXAMPLES / f"{name}.py")) for name in ("saint", "sign"))
data = Data(**{name: torch.from_numpy(rows) for name, rows in np.load(sys.argv[1]).items()})
runs, budget, steps = map(int, sys.argv[2:])
data.degree = torch.bincount(data.edge_index[1], minlength=data.num_nodes)
loader = GraphSAINTRandomWalkSampler(data, budget, 2, steps, sample_coverage=50, log=False)
hops = SIGN(sign["HOPS"])(data.clone())
columns = {name: hops[name.replace("_", "")] for name in [*sign["COLUMNS"], "y"]}
train = [{n: rows[i] for n, rows in columns.items()} for i in data.is_train.nonzero()[:, 0]]
test = {name: rows[~data.is_train] for name, rows in columns.items()}
feeds = {
    "saint": lambda: saint["accuracy"](loader, data),
    "sign": lambda: sign["accuracy"](torch.utils.data.DataLoader(train, 256, shuffle=True), test),
}
scores = {name: [] for name in feeds}
for name, feed in feeds.items():
    for seed in range(runs):
        torch.manual_seed(seed)
        scores[name].append(feed())
print(json.dumps(scores))
