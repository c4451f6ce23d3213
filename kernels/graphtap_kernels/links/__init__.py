"""Link prediction: negatives, splits, and batches around target edges."""
