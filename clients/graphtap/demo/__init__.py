"""`graphtap demo`: train a small model from a local server, with no torch and no download."""
