"""`python -m graphtap_server.health`: exits with 0 if this environment's server is ready."""

import sys

import httpx

from graphtap_server.settings import Settings


def main() -> None:
    settings = Settings()  # type: ignore[call-arg]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    scheme = "https" if settings.tls_cert else "http"
    url = httpx.URL(scheme=scheme, host=host, port=settings.port, path="/readyz")
    try:
        # The certificate is for a public name, and no secret is sent.
        httpx.get(url, verify=False, trust_env=False).raise_for_status()
    except httpx.HTTPError as error:
        sys.exit(f"{url} is not ready: {error}")


if __name__ == "__main__":
    main()
