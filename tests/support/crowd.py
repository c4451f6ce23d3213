"""Requests that reach a server at the same moment, each on a connection of its own."""

import http.client
import json
from contextlib import closing, contextmanager
from typing import NamedTuple

import httpx
import psutil

from graphtap.protocol.frames import Layout
from graphtap.protocol.wire import FRAME, JSON


class Asked(NamedTuple):
    path: str
    body: dict
    headers: dict = {}  # noqa: RUF012


class Answer(NamedTuple):
    status: int
    kind: str
    version: str | None
    content: bytes


def _send(connection, asked):
    headers = {"content-type": JSON} | asked.headers
    if headers["content-type"] == FRAME:
        body = b"".join(Layout(asked.body))
    else:
        body = json.dumps(asked.body, default=lambda array: array.tolist()).encode()
    connection.request("POST", asked.path, body, headers)


def answer_on(connection):
    with closing(connection):
        reply = connection.getresponse()
        kind, version = map(reply.getheader, ("content-type", "graphtap-version"))
        return Answer(reply.status, kind, version, reply.read())


def _connect(client):
    connection = http.client.HTTPConnection("127.0.0.1", httpx.URL(client.url).port, timeout=120)
    connection.request("GET", "/healthz")  # So that it has been accepted.
    connection.getresponse().read()
    return connection


@contextmanager
def _paused(client):
    (server := psutil.Process(client.status().pid)).suspend()
    try:
        while server.status() != psutil.STATUS_STOPPED:
            pass
        yield
    finally:
        server.resume()


def send_together(client, requests):
    """The server is paused while they are sent, so it finds them all waiting."""
    connections = [_connect(client) for _ in requests]
    with _paused(client):
        for connection, asked in zip(connections, requests, strict=True):
            _send(connection, asked)
    return connections


def together(client, requests):
    return list(map(answer_on, send_together(client, requests)))


def alone(client, asked):
    _send(connection := _connect(client), asked)
    return answer_on(connection)
