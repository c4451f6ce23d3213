"""`python -m graphtap_server`, which `graphtap serve` and `graphtap.local` both run."""

import sys

from pydantic import ValidationError

from graphtap_server import logs
from graphtap_server.open_files import allow_more_open_files
from graphtap_server.settings import Settings


def main() -> None:
    try:
        settings = Settings(_cli_parse_args=True)  # type: ignore[call-arg]
    except ValidationError as error:
        sys.exit("\n".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors()))

    logs.configure(settings.log_level)  # The kernels may warn as they load.
    # Slow to import, so not before --help has had its turn.
    from graphtap_kernels.runtime.portable import share_cache_with_cupy
    from graphtap_server.run import run

    allow_more_open_files()
    share_cache_with_cupy()
    run(settings)


if __name__ == "__main__":
    main()
