"""Train the R-GCN example's model from PyG's LinkNeighborLoader, and save its weights.

Arguments: the training triples (.npz), the file for the weights, runs and epochs.
"""

import runpy
import sys
from pathlib import Path

import numpy as np
import torch
from scipy.sparse import csr_array
from torch_geometric.data import Data
from torch_geometric.loader import LinkNeighborLoader

example = runpy.run_path(str(Path(__file__).parents[2] / "examples/rgcn.py"))
given, (runs, epochs) = np.load(sys.argv[1]), map(int, sys.argv[3:])
pairs, relations = (torch.from_numpy(given[name]) for name in ("pairs", "relations"))
entities, count = int(given["entities"]), int(relations.max()) + 1
data = Data(edge_index=pairs, edge_type=relations, num_nodes=entities)
# The same for an edge, its reverse, and any other between its ends in those two types.
facts = (pairs.amin(0) * entities + pairs.amax(0)) * count + relations % (count // 2)
questions = (pairs[0] * count + relations).numpy()
answers = csr_array(
    (np.ones(len(facts), bool), (questions, pairs[1])), (entities * count, entities)
)


def as_the_model_takes_it(batch: Data) -> Data:
    """PyG leaves it to the user to hide the links, and has no shared negatives."""
    stays = ~torch.isin(facts[batch.e_id], facts[batch.input_id])
    batch.edge_index, batch.edge_type = batch.edge_index[:, stays], batch.edge_type[stays]
    batch.edge_label_type = relations[batch.input_id]
    batch.shared_neg_index = shared = batch.dst_neg_index[: example["NEGATIVES"]]
    are_known = answers[questions[batch.input_id]][:, batch.n_id[shared].numpy()].toarray()
    batch.shared_neg_mask = (shared != batch.src_index[:, None]) & ~torch.from_numpy(are_known)
    return batch


options = {"batch_size": example["BATCH_SIZE"], "shuffle": True, "neg_sampling": "triplet"}
loader = LinkNeighborLoader(data, [example["FANOUT"]], transform=as_the_model_takes_it, **options)
weights = []
for seed in range(runs):
    torch.manual_seed(seed)
    weights.append(example["fit"](example["Model"](entities, count), loader, epochs).state_dict())
torch.save(weights, sys.argv[2])
