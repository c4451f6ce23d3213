"""`python -m graphtap`, which is how torchrun starts a worker."""

from graphtap.cli import main

main()
