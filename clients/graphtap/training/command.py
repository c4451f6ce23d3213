"""`graphtap train`."""

import sys

from pydantic import ValidationError

from graphtap.ranks import process_group
from graphtap.training.config import Config


def main(arguments: list[str]) -> None:
    try:
        config = Config(_cli_parse_args=arguments)  # type: ignore[call-arg]
        from graphtap.training.trainer import Trainer
    except ValidationError as error:
        sys.exit("\n".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors()))
    except ModuleNotFoundError as error:
        sys.exit(f"Training needs {error.name}: install graphtap's torch extra.")
    Trainer(config).run()
    if group := process_group():
        group.destroy_process_group()
