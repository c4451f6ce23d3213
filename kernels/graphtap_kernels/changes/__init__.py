"""Changes to some of a graph's rows: checking them, and the steps that they come down to."""
