"""Reading a server's Prometheus metrics."""

import httpx
from prometheus_client.parser import text_string_to_metric_families


def metric(url, name, **labels):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", trust_env=False).text)
    samples = [s for family in families for s in family.samples if s.name == f"graphtap_{name}"]
    return sum(s.value for s in samples if labels.items() <= s.labels.items())
