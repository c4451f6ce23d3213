"""Graph operations on a CPU or a GPU: arrays in, arrays out."""
