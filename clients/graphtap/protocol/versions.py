"""The names of versions. One that was loaded is a hash of its content."""

import re
from typing import NamedTuple

LOGGED = re.compile("([0-9a-f]{8})-([0-9]{1,18})-[0-9a-f]{8}")


class Logged(NamedTuple):
    """What the version after a change says of itself. Its last part is a hash."""

    era: str
    number: int

    @classmethod
    def of(cls, version: str) -> "Logged | None":
        match = LOGGED.fullmatch(version)
        return cls(match[1], int(match[2])) if match else None


def is_no_older(version: str, other: str) -> bool:
    """As far as their names tell."""
    one, two = Logged.of(version), Logged.of(other)
    return version == other or bool(one and two and one.era == two.era and one >= two)


def note_seen(seen: dict[str, str], name: str, version: str) -> None:
    if not is_no_older(seen.get(name, ""), version):
        seen[name] = version
