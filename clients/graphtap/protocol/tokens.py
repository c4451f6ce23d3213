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
NAME = Field(description="The token's name, as the history and the log give it.")
ROLE = Field(description="`read` samples; `write` also changes graphs, and `admin` also tokens.")
GRAPHS = Field(description="Names of graphs, in which `*` is any text.")


def new_secret() -> str:
    """Too long to guess, so a plain hash keeps it safe."""
    return f"gt_{secrets.token_hex(32)}"


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


class CreateToken(Model):
    name: Annotated[TokenName, NAME]
    role: Annotated[Role, ROLE] = "read"
    graphs: Annotated[list[Pattern], GRAPHS] = Field(min_length=1, max_length=100)
    sha256: str | None = Field(
        None,
        pattern="^[0-9a-f]{64}$",
        description="The hash of your own secret. Default: one is drawn.",
    )


class RevokeToken(Model):
    name: Annotated[TokenName, NAME]


class TokenInfo(Reply):
    name: Annotated[str, NAME]
    role: Annotated[Role, ROLE]
    graphs: Annotated[list[str], GRAPHS]
    time: datetime = Field(description="When it was made.")
    who: str = Field(description="The token that made it.")


class NewToken(TokenInfo):
    token: str | None = Field(description="The secret, if the server drew it. It is shown once.")


class TokenList(Reply):
    tokens: list[TokenInfo] = Field(description="The tokens, without their secrets.")
