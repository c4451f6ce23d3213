"""Reading a server's Prometheus metrics."""

import httpx
from prometheus_client.parser import text_string_to_metric_families


def metric(url, name, secret=None, **labels):
    headers = {"authorization": f"Bearer {secret}"} if secret else {}
    reply = httpx.get(f"{url}/metrics", headers=headers, trust_env=False).raise_for_status()
    families = text_string_to_metric_families(reply.text)
    samples = [s for family in families for s in family.samples if s.name == f"graphtap_{name}"]
    return sum(s.value for s in samples if labels.items() <= s.labels.items())
