"""`python -m graphtap_server`, which `graphtap serve` and `graphtap.local` both run."""

import sys

from pydantic import ValidationError

from graphtap_server.settings import Settings


def main() -> None:
    try:
        settings = Settings(_cli_parse_args=True)  # type: ignore[call-arg]
    except ValidationError as error:
        sys.exit("\n".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors()))

    from graphtap_server.run import run  # Slow to import, so not before --help has had its turn.

    run(settings)


if __name__ == "__main__":
    main()
