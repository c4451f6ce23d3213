"""Who may do what. Named tokens are kept as hashes in the data folder, for all its servers."""

import logging
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from operator import attrgetter
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from graphtap.protocol.errors import AlreadyExists, Damaged, NotFound, Unauthorized
from graphtap.protocol.tokens import Role, TokenInfo, hash_of
from graphtap_server.settings import Settings

log = logging.getLogger("graphtap")

RECHECK_SECONDS = 0.5
ROLES = get_args(Role)  # Each may do what those before it may.


@dataclass(frozen=True)
class Caller:
    name: str  # Empty on a server that has no tokens.
    role: Role
    graphs: tuple[str, ...] = ("*",)

    @property
    def sees_all(self) -> bool:
        return "*" in self.graphs

    def sees(self, graph: str) -> bool:
        """Given a pattern in place of a name: whether it sees all that the pattern matches."""
        return self.sees_all or any(fnmatchcase(graph, pattern) for pattern in self.graphs)

    def check(self, role: Role, graph: str | None) -> None:
        """The answer is the same whether or not the graph exists."""
        if graph is not None and not self.sees(graph):
            raise Unauthorized(f"This token is only for the graphs {', '.join(self.graphs)}.")
        if ROLES.index(self.role) < ROLES.index(role):
            has = "read-only" if self.role == "read" else "for writing"
            raise Unauthorized(f"This token is {has}, and that needs the role {role!r}.")

    def manages(self, token: TokenInfo) -> bool:
        return all(map(self.sees, token.graphs))


ANYONE = Caller("", "admin")


def file_of(settings: Settings) -> Path:
    return settings.data_dir.resolve() / "tokens.json"


class _Stored(BaseModel):
    tokens: dict[str, TokenInfo] = {}  # By the SHA-256 of the secret.
    revoked: list[TokenInfo] = []


class Tokens:
    """`create` and `revoke` need the folder's lock."""

    def __init__(self, settings: Settings, write: Callable[[Path, str], None]) -> None:
        self._path, self._write = file_of(settings), write
        given = (
            (settings.read_token, Caller("reader", "read")),
            (settings.token, Caller("admin", "admin")),
        )
        self._given = {hash_of(token.get_secret_value()): who for token, who in given if token}
        self._callers, self._checked = dict(self._given), 0.0
        self._stamp: Hashable = None
        self.are_needed, self._is_unread = bool(self._given), False
        self._refresh()

    def _read(self) -> _Stored:
        try:
            return _Stored.model_validate_json(self._path.read_bytes())
        except FileNotFoundError:
            return _Stored()
        except (OSError, ValueError):
            raise Damaged(
                "The data folder's tokens.json cannot be read. Put it back, or delete it and make "
                "the tokens again."
            ) from None

    def _refresh(self) -> None:
        stamp, self._checked = None, time.monotonic()
        with suppress(FileNotFoundError):
            stamp = (found := self._path.stat()).st_ino, found.st_ctime_ns
        if stamp != self._stamp or self._is_unread:
            try:
                stored, self._is_unread = self._read().tokens, False
            except Damaged as error:  # Perhaps only for now, as when no file can be opened.
                if not self._is_unread:
                    log.error("%s", error)
                stored, self._is_unread = {}, True
            named = {key: Caller(t.name, t.role, tuple(t.graphs)) for key, t in stored.items()}
            # The last one's revocation must not open the server to everyone.
            self._callers, self._stamp, self.are_needed = named | self._given, stamp, True

    def caller(self, authorization: bytes) -> Caller | None:
        """A lookup by hash takes no time that depends on the secret."""
        scheme, _, secret = authorization.partition(b" ")
        key = hash_of(secret.decode(errors="replace")) if scheme.lower() == b"bearer" else ""
        is_unknown = key and key not in self._callers
        if is_unknown or time.monotonic() - self._checked > RECHECK_SECONDS:
            self._refresh()
        return self._callers.get(key)

    def listing(self, by: Caller) -> list[TokenInfo]:
        return sorted(
            filter(by.manages, self._read().tokens.values()), key=lambda token: token.name
        )

    def _store(self, stored: _Stored) -> None:
        self._write(self._path, stored.model_dump_json())
        self._checked = 0.0

    def create(self, token: TokenInfo, key: str, by: Caller) -> TokenInfo:
        if not self.are_needed:
            raise Unauthorized(
                "This server has no tokens. Start it with GRAPHTAP_TOKEN, and use that for this."
            )
        for pattern in token.graphs:
            by.check("admin", pattern)
        stored, rights = (known := self._read()).tokens, attrgetter("name", "role", "graphs")
        if key in stored and rights(stored[key]) == rights(token):
            return stored[key]  # A retry, or by way of another server on this folder.
        # So that a name in the history or the metrics is never two teams'.
        earlier = [each for each in known.revoked if each.name == token.name]
        taken = {"admin", "reader", *(each.name.lower() for each in stored.values())}
        if token.name.lower() in taken or not all(map(by.manages, earlier)):
            raise AlreadyExists(f"The name {token.name!r} is taken, for the whole server.")
        if key in stored or key in self._given:
            raise AlreadyExists("Another token has that secret.")
        self._store(_Stored(tokens=stored | {key: token}, revoked=known.revoked))
        return token

    def revoke(self, name: str, by: Caller) -> None:
        stored = self._read()
        for key, token in stored.tokens.items():
            if token.name == name and by.manages(token):
                stored.revoked.append(stored.tokens.pop(key))
                return self._store(stored)
        raise NotFound(f"There is no token {name!r} among those that this one manages.")
