"""One source for two devices, and the accounts of their memory."""
