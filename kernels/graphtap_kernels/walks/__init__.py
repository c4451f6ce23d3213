"""Random walks along outgoing edges."""
