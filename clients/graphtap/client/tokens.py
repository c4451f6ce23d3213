"""A client's methods for named tokens."""

from collections.abc import Sequence

from graphtap.client.session import Session
from graphtap.protocol import calls
from graphtap.protocol.calls import Call
from graphtap.protocol.frames import Layout
from graphtap.protocol.methods import (
    remote,
)
from graphtap.protocol.tokens import Role, TokenInfo, TokenList, hash_of, new_secret


class Tokens(Session):
    @remote
    def create_token(
        self,
        name: str,
        *,
        graphs: str | Sequence[str],
        role: Role = "read",
        timeout: float | None = None,
    ) -> Call[str]:
        """Make a token for the graphs whose names match a pattern, such as "fraud-*".

        Returns its secret. The servers keep only a hash, so it cannot be shown again.
        """
        patterns, secret = graphs.split(",") if isinstance(graphs, str) else graphs, new_secret()
        fields = {"name": name, "role": role, "graphs": [each.strip() for each in patterns]}
        body = Layout(fields | {"sha256": hash_of(secret)})
        yield calls.Broadcast("POST", "/v1/tokens", body, is_repeatable=True)
        return secret

    @remote
    def tokens(self, *, timeout: float | None = None) -> Call[list[TokenInfo]]:
        """List the named tokens, except those that reach graphs which this client cannot."""
        bodies = yield calls.Broadcast("GET", "/v1/tokens")
        found = {t.name: t for body in bodies for t in TokenList.model_validate_json(body).tokens}
        return [found[name] for name in sorted(found)]

    @remote
    def revoke_token(self, name: str, *, timeout: float | None = None) -> Call[None]:
        """Revoke a named token.

        It fails if a replica cannot be reached, since the token might still work there.
        """
        body = Layout({"name": name})
        yield calls.Broadcast("POST", "/v1/tokens/revoke", body, must_reach_all=True)
