"""What to train. Each field is an option of `graphtap train`."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, CliPositionalArg, SettingsConfigDict


class Config(BaseSettings):
    """Train a GNN on a graph that a server holds. It also runs under torchrun."""

    model_config = SettingsConfigDict(
        env_prefix="GRAPHTAP_TRAIN_",
        cli_prog_name="graphtap train",
        cli_kebab_case=True,
        cli_implicit_flags=True,
        use_attribute_docstrings=True,
    )

    graph: CliPositionalArg[str]
    task: Literal["node", "link", "graph"] = "node"
    model: Literal["sage", "gat", "gin"] = "sage"
    url: str | None = None
    """The server; by default GRAPHTAP_URL."""
    features: str = "x"
    """The node column of inputs. A flat integer column is one-hot encoded."""
    labels: str = "y"
    """The node or member column of classes. NaN and negative numbers are missing."""
    split: str = "split"
    """A text column of train, val and test, or random. Without one, train_mask and its kin."""
    folds: int | None = Field(None, ge=2)
    """Cut the labelled items into this many stratified folds instead."""
    fold: int = Field(0, ge=0)
    """The fold to test on, or the column of masks that have several."""
    type: str | None = None
    """In a typed graph: the node type to classify, or the edge type to predict."""

    fanouts: list[int] = Field([10, 10], min_length=1)
    """From the seeds outwards, one for each layer."""
    pre_aggregate: bool = False
    """Let the server do the first layer's mean (sage on nodes of an ordinary graph)."""
    hidden: PositiveInt = 64
    dropout: float = Field(0.5, ge=0, lt=1)
    batch_size: PositiveInt = 512
    epochs: PositiveInt = 10
    lr: PositiveFloat = 0.01
    halve_lr_every: PositiveInt | None = None
    weight_decay: float = Field(5e-4, ge=0)
    seed: int = Field(0, ge=0)
    device: str | None = None
    """By default cuda, if there is a GPU. That is this rank's own."""

    checkpoint: Path | None = None
    """A file to save progress in, and to resume from if it exists."""
    checkpoint_every: PositiveInt = 200
    """Steps between checkpoints, beside the one after each epoch."""
    embeddings: str | None = None
    """At the end, store every node's last layer as a column of this name."""
