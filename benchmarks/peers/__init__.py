"""Graphs, workloads and peers. Each peer runs these scripts in an environment of its own."""
