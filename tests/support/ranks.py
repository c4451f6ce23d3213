"""Run by torchrun: each rank writes down the seeds that it got, and what it was refused."""

import json
import sys
from pathlib import Path

import torch.distributed

import graphtap

graph = graphtap.connect().graph(sys.argv[1])
early = graph.loader(range(101), [2], batch_size=10, shuffle=True)  # As under Lightning.
early.load_state_dict(early.state_dict() | {"world_size": 2, "random_seed": 5})
unseeded = graph.loader(range(101), [2], batch_size=10, shuffle=True)
torch.distributed.init_process_group("gloo")
if torch.distributed.get_rank() == 0:  # With a seed, it is no collective call.
    graph.loader(None, [2], shuffle=True, random_seed=0)
rank, late = (
    torch.distributed.get_rank(),
    graph.loader(range(101), [2], batch_size=10, shuffle=True),
)
assert len(early) == len(late) == 6
seen = {
    "epochs": [
        [b.input_id[~b.is_padding].tolist() for b in each] for each in (early, unseeded, late) * 2
    ]
}
try:
    iter(graph.loader(range(101), [2], shuffle=True, random_seed=rank))
except graphtap.InvalidRequest as error:
    seen["refusal"] = str(error)
Path(sys.argv[2], f"{rank}.json").write_text(json.dumps(seen))
torch.distributed.destroy_process_group()
