"""The training loop, with validation and checkpoints, on one rank or many."""

import copy
import os
import reprlib
import time
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from rich.progress import track

import graphtap
from graphtap.client import Client
from graphtap.display import console, printable
from graphtap.protocol.errors import InvalidRequest, Unauthorized
from graphtap.ranks import from_every_rank, process_group
from graphtap.training.config import Config
from graphtap.training.inference import embed, store
from graphtap.training.model import Model, Stores
from graphtap.training.tasks import TASKS, Task

# These may change when a run is resumed.
RESUMABLE = {"url", "epochs", "device", "checkpoint", "checkpoint_every", "embeddings"}


def device_of(name: str | None) -> Any:
    device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    is_open = device.type == "cuda" and device.index is None
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if is_open else device


class Trainer:
    def __init__(self, config: Config, quiet: bool = False) -> None:
        self.device = device_of(config.device)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device.index)
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not process_group():
            torch.distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
        self.config, self.rank = config, int(os.environ.get("RANK", 0))
        self._quiet = quiet or self.rank > 0
        self.graph = (client := graphtap.connect(config.url)).graph(config.graph)
        if config.embeddings and client.status().role == "read":
            raise Unauthorized("This token is read-only, so it could not store --embeddings.")
        is_plain_sage = config.task == "node" and config.model == "sage"
        if config.pre_aggregate and (self.graph.info.typed or not is_plain_sage):
            raise InvalidRequest("--pre-aggregate is for sage on the nodes of an ordinary graph.")
        self.task: Task = TASKS[config.task](self.graph, config, self.device)
        self._say(str(self.task.split))
        if not len(self.task.sets["train"]):
            raise InvalidRequest(f"There is nothing with a label to train on. {self.task.split}")
        if classes := self.task.classes:
            unlabelled = self.task.unlabelled
            self._say(
                f"{len(classes):,} classes: {reprlib.repr(classes)}; {unlabelled:,} labels missing."
            )
        self.loader = self.task.loader("train")
        torch.manual_seed(config.seed)
        self.model = Model(self.graph, config, len(classes) if classes else None).to(self.device)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(), config.lr, weight_decay=config.weight_decay
        )
        self._best: dict[str, Any] = {"score": -1.0, "model": None}
        if config.checkpoint and config.checkpoint.exists():
            self._resume()
        self._parallel = self.model
        if process_group():
            self._parallel = torch.nn.parallel.DistributedDataParallel(
                self.model, find_unused_parameters=self.graph.info.typed
            )

    def _say(self, text: str) -> None:
        if not self._quiet:
            console.print(printable(text))

    @cached_property
    def _meaning(self) -> dict[str, Any]:
        """What the model's outputs and one-hot inputs stand for. An upload may renumber them."""
        graph, name = self.graph, self.config.features
        columns = {t: schema.columns.get(name) for t, schema in graph.info.nodes.items()}
        texts = {
            t: graph.categories(name, type=t) for t, c in columns.items() if c and c.categorical
        }
        return {"classes": self.task.classes, "categories of features": texts}

    def _save(self) -> None:
        if self.rank == 0 and (path := self.config.checkpoint):
            state = {
                name: getattr(self, name).state_dict() for name in ("model", "optimizer", "loader")
            }
            state |= {"best": self._best, "config": self.config.model_dump(exclude=RESUMABLE)}
            state["meaning"] = self._meaning
            partial = path.with_name(path.name + ".partial")
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                torch.save(state, file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)

    def _resume(self) -> None:
        state = torch.load(self.config.checkpoint, self.device, weights_only=True)
        for name, value in self.config.model_dump(exclude=RESUMABLE).items():
            if state["config"].get(name) != value:
                raise InvalidRequest(
                    f"The checkpoint is of another run: {name} was {state['config'].get(name)}."
                )
        for name, saved in state.get("meaning", {}).items():
            if saved != self._meaning[name]:
                raise InvalidRequest(
                    f"The checkpoint is of other {name}: {reprlib.repr(saved)}, where the graph "
                    f"now has {reprlib.repr(self._meaning[name])}. Train anew, with another file."
                )
        for name in ("loader", "model", "optimizer"):
            getattr(self, name).load_state_dict(state[name])
        self._best = state["best"]
        self._say(
            f"Resuming epoch {self.loader.epoch + 1} after {state['loader']['consumed']} batches."
        )

    def _train_epoch(self) -> str:
        config, epoch, done = self.config, self.loader.epoch, self.loader.state_dict()["consumed"]
        for group in self.optimizer.param_groups:
            group["lr"] = config.lr * 0.5 ** (epoch // (config.halve_lr_every or config.epochs))
        self.model.train()
        losses, busy, started = [], 0.0, time.perf_counter()
        hidden = self._quiet or not console.is_terminal
        batches = track(
            self.loader,
            f"Epoch {epoch + 1}",
            len(self.loader),
            completed=done,
            console=console,
            transient=True,
            disable=hidden,
        )
        for step, data in enumerate(batches, done + 1):
            began = time.perf_counter()
            # Dropout follows from the step, so a checkpoint needs no generator state.
            seeds = np.random.SeedSequence([config.seed, epoch, step, self.rank])
            torch.manual_seed(seeds.generate_state(1).item())
            self.optimizer.zero_grad()
            output = self._parallel(data, self.task.read)
            each, _ = self.task.losses("train", output, Stores.of(data))
            loss = each.sum() / max(len(each), 1)
            loss.backward()
            self.optimizer.step()
            losses.append(loss.item())
            if step % config.checkpoint_every == 0:
                self._save()
            busy += time.perf_counter() - began
        took = time.perf_counter() - started
        loss, waiting = sum(losses) / max(len(losses), 1), 1 - busy / took
        return f"loss {loss:.4f}, {took:.1f} s, {waiting:.0%} waiting for batches"

    def evaluate(self, name: str) -> float | None:
        if not len(self.task.sets.get(name, ())):
            return None
        self.model.eval()
        results = []
        with torch.no_grad():
            for data in self.task.loader(name):
                output = self.model(data, self.task.read)
                targets = self.task.losses(name, output, Stores.of(data))[1]
                results.append((output.cpu().numpy(), targets.cpu().numpy()))
        everyone = [pair for own in from_every_rank(results) for pair in own]
        return self.task.score(*map(np.concatenate, zip(*everyone, strict=True)))

    def run(self) -> float | None:
        """Returns the test score, of the epoch that did best in validation or else of the last."""
        while self.loader.epoch < self.config.epochs:
            report, score = self._train_epoch(), self.evaluate("val")
            if score is not None:
                report += f", validation {self.task.metric} {score:.4f}"
                if score > self._best["score"]:
                    self._best = {"score": score, "model": copy.deepcopy(self.model.state_dict())}
            self._say(f"Epoch {self.loader.epoch}: {report}")
            self._save()
        if self._best["model"]:
            self.model.load_state_dict(self._best["model"])
        if (score := self.evaluate("test")) is not None:
            self._say(f"Test {self.task.metric}: {score:.4f}")
        if (name := self.config.embeddings) and self.rank == 0:
            embeddings = embed(self.model, self.task.graph, self.config, self.device)
            graph = store(cast(Client, self.graph.client), self.graph, name, embeddings)
            self._say(f"Stored {name!r} in version {graph.version}.")
        return score
