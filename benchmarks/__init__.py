"""graphtap and its peers, timed side by side. Run `python -m benchmarks --help`."""
