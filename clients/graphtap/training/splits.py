"""Which items to train on, and which to hold out. A split that the graph has is always used."""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from graphtap.protocol.arrays import AnyArray
from graphtap.protocol.errors import InvalidRequest
from graphtap.protocol.schema import Column
from graphtap.training.config import Config

NAMES = {
    "train": ["train", "training"],
    "val": ["val", "valid", "validation", "dev"],
    "test": ["test", "testing"],
}


class Items(NamedTuple):
    """The nodes, edges or members that a task is about."""

    columns: Mapping[str, Column]
    take: Callable[[str], AnyArray]
    categories: Callable[[str], list[str]]
    is_live: AnyArray | None = None  # If any have been removed. Those read as 0, or as no text.


class Split(NamedTuple):
    source: str
    sets: dict[str, AnyArray]

    def __str__(self) -> str:
        sizes = ", ".join(f"{len(ids):,} {name}" for name, ids in self.sets.items())
        return f"Split by {self.source}: {sizes}."


def _from_column(items: Items, name: str) -> Split:
    texts, codes = (
        [(text or "").strip().lower() for text in items.categories(name)],
        items.take(name),
    )
    sets = {s: np.flatnonzero(np.isin(texts, own)) for s, own in NAMES.items()}
    return Split(
        f"the column {name!r}", {s: np.flatnonzero(np.isin(codes, c)) for s, c in sets.items()}
    )


def _mask(items: Items, name: str, fold: int) -> AnyArray:
    """A mask with several columns has one for each fold."""
    values = items.take(name)
    if items.columns[name].categorical or not np.isin(values, (0, 1)).all():
        raise InvalidRequest(f"{name!r} must hold only true and false, or 0 and 1.")
    values = values.reshape(len(values), -1)
    if fold >= values.shape[1] > 1:
        raise InvalidRequest(f"{name!r} has {values.shape[1]} folds, so --fold must be lower.")
    return values[:, min(fold, values.shape[1] - 1)].astype(bool)


def _from_masks(items: Items, names: dict[str, str], fold: int) -> Split:
    masks = {name: _mask(items, name, fold) for name in names.values()}
    if "train" not in names:
        raise InvalidRequest(f"There is {' and '.join(masks)}, but no train_mask.")
    for one, other in combinations(masks, 2):
        if shared := (masks[one] & masks[other]).sum():
            raise InvalidRequest(f"{one} and {other} overlap, in {shared:,} rows.")
    return Split(", ".join(masks), {s: np.flatnonzero(masks[name]) for s, name in names.items()})


def stored_split(items: Items, config: Config) -> Split | None:
    """From the split column, else from PyG's and DGL's masks."""
    if config.split in items.columns:
        return _from_column(items, config.split)
    if config.split == "random":
        return None
    if config.split != Config.model_fields["split"].default:
        raise InvalidRequest(f"There is no column {config.split!r}, only {list(items.columns)}.")
    masks = {
        s: f"{n}_mask" for s, own in NAMES.items() for n in own if f"{n}_mask" in items.columns
    }
    if masks:
        return _from_masks(items, masks, config.fold)
    texts = [name for name, column in items.columns.items() if column.categorical]
    splits = {name: _from_column(items, name).sets.values() for name in texts}
    if likely := [name for name, sets in splits.items() if sum(len(ids) > 0 for ids in sets) > 1]:
        raise InvalidRequest(
            f"{' and '.join(likely)} could be the split. Name it with --split, or pass "
            "--split random."
        )
    return None


def split_labelled(items: Items, config: Config, targets: AnyArray) -> Split:
    """Of the items whose target is not -1."""
    known = np.flatnonzero(targets >= 0)
    if config.folds:
        if config.fold >= config.folds:
            raise InvalidRequest(f"--fold counts from 0, so it must be below {config.folds}.")
        ordered = known[np.argsort(targets[known], kind="stable")]
        held = np.arange(len(known)) % config.folds == config.fold
        source = f"fold {config.fold} of {config.folds}"
        return Split(source, {"train": ordered[~held], "test": ordered[held]})
    if split := stored_split(items, config):
        return split._replace(sets={s: ids[targets[ids] >= 0] for s, ids in split.sets.items()})
    shuffled = np.random.default_rng(config.seed).permutation(known)
    parts = np.split(shuffled, [len(known) * 8 // 10, len(known) * 9 // 10])
    return Split("random draw", dict(zip(NAMES, parts, strict=True)))
