"""graphtap on a GPU, against the ceilings of the card, our CPU device and plain PyTorch."""
