"""Both kinds of client behind one blocking interface, so that one test serves for each."""

import asyncio
import inspect
from contextlib import ExitStack, contextmanager

import graphtap


class _Waited:
    """An async client or graph, whose calls are run to their end."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        found = getattr(self._target, name)
        if not callable(found):
            return self._wrapped(found)
        return lambda *args, **kwargs: self._wrapped(found(*args, **kwargs))

    def _wrapped(self, result):
        if inspect.iscoroutine(result):
            result = self._runner.run(result)
        elif hasattr(result, "__aiter__"):
            return self._runner.run(_listed(result))
        is_async = isinstance(result, graphtap.AsyncGraph | graphtap.AsyncClient)
        return _Waited(result, self._runner) if is_async else result


async def _listed(loader):
    return [batch async for batch in loader]


@contextmanager
def connector(kind):
    """Gives a `graphtap.connect` for "sync" or "async", and closes the clients that it made."""
    with asyncio.Runner() as runner, ExitStack() as clients:

        def connect(*args, **options):
            if kind == "sync":
                client = graphtap.connect(*args, **options)
            else:
                client = _Waited(graphtap.connect_async(*args, **options), runner)
            clients.callback(client.close)
            return client

        yield connect
