"""What the client and the server agree on: requests, frames and errors. It does no I/O."""
