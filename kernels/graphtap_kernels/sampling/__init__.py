"""Neighbour sampling: one hop loop, with strategies that pick edges."""
