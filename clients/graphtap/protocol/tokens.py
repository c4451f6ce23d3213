"""Named tokens, each with a role and the graphs that it is for."""

import hashlib
import secrets
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from graphtap.protocol.fields import Model
from graphtap.protocol.schema import Reply

Role = Literal["read", "write", "admin"]  # Each may do all that those before it may.
TokenName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$")]
Pattern = Annotated[str, Field(pattern=r"^[A-Za-z0-9._*-]{1,128}$")]


def new_secret() -> str:
    """Too long to guess, so a plain hash keeps it safe."""
    return f"gt_{secrets.token_hex(32)}"


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


class CreateToken(Model):
    name: TokenName = Field(description="What the history and the log call it.")
    role: Role = Field("read", description="`write` also changes graphs, and `admin` also tokens.")
    graphs: list[Pattern] = Field(
        min_length=1, max_length=100, description="Names of graphs, in which `*` is any text."
    )
    sha256: str | None = Field(
        None, pattern="^[0-9a-f]{64}$", description="Of a secret of yours. Default: one is drawn."
    )


class RevokeToken(Model):
    name: TokenName = Field(description="The token's name.")


class TokenInfo(Reply):
    name: str
    role: Role
    graphs: list[str]
    time: datetime
    who: str  # The token that made it.


class NewToken(TokenInfo):
    token: str | None  # The secret, if the server drew it. It cannot be shown again.


class TokenList(Reply):
    tokens: list[TokenInfo]
