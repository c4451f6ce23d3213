"""Mean and attention aggregators, forward and backward."""
