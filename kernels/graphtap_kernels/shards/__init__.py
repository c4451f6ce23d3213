"""A graph cut by destination node. How messages reach a shard is left to the caller."""
