"""Training workers: `graphtap train`."""
