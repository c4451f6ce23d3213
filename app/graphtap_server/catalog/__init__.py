"""Graphs by name and version: on disk, and where they are served from."""
