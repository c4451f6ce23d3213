"""A pytest plugin for an environment with the SDK alone: servers run in $SERVER_PYTHON."""

import os

from graphtap import embedded

embedded.server_command = lambda: (os.environ["SERVER_PYTHON"], *embedded.SERVER_COMMAND[1:])
