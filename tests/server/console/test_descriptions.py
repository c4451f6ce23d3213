"""Every route, parameter and field in the OpenAPI file says what it is."""

import httpx


def named_parts(value):
    """Each field and parameter at any depth, of requests and of replies, with its name."""
    if isinstance(value, dict):
        yield from value.get("properties", {}).items()
        yield from ((each["name"], each) for each in value.get("parameters", []))
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from named_parts(each)


def test_everything_has_a_description(cpu):
    api = httpx.get(f"{cpu.url}/openapi.json").json()
    routes = [(path, route) for path, own in api["paths"].items() for route in own.values()]
    parts = routes + list(named_parts(api))
    assert [name for name, part in parts if not part.get("description")] == []
    deep = {"time_attr", "seconds", "replacing", "coef_dropout", "limit", "gpu_bytes", "/readyz"}
    assert deep <= {name for name, _ in parts}
