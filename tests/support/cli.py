import subprocess
import sys
from pathlib import Path

GRAPHTAP = Path(sys.executable).with_name("graphtap")


def run(*arguments, fails=False):
    """Run the command, and return its output, or with `fails` its error."""
    command = [sys.executable, "-P", "-m", "graphtap", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert bool(done.returncode) == fails, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr if fails else done.stdout
