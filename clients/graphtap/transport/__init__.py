"""Carrying requests to servers: connections, replicas and reply buffers."""
