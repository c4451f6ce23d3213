"""TLS on loopback."""

import pytest


def issue(folder):
    """The file of a server's key and certificate, and that of the authority that signed it."""
    authority, own = pytest.importorskip("trustme").CA(), folder / "own.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    authority.cert_pem.write_to_path(signer := folder / "ca.pem")
    return own, str(signer)
