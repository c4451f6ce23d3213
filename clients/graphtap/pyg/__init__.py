"""graphtap for PyTorch Geometric. Neither part needs pyg-lib."""

from graphtap.pyg.remote import FeatureStore, GraphStore, Sampler

__all__ = ["FeatureStore", "GraphStore", "Sampler"]
