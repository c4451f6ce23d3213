"""A graph as snapshots: a schema, a topology and columns."""
