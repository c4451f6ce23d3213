"""The real actors' class on emulated GPUs, which Ray could not give them."""

import copy

from graphtap_server.catalog.served import Key
from graphtap_server.catalog.shard_host import ShardHost


class LocalCluster:
    def __init__(self, settings):
        own = settings.model_dump() | {"device": "cuda"}
        self._actors = [ShardHost(number, own) for number in range(settings.shards)]

    def warm_up(self):
        pass

    def keep_only(self, keys):
        pass

    def open(self, name, stored, is_new):
        key = Key(name, stored.manifest.version)
        for actor in self._actors:
            actor.load(key, stored)
        return self.way_to(key)

    def prepare(self, key):
        pass

    def way_to(self, key):
        return lambda method, messages: [
            self._actors[shard].call(key, method, copy.deepcopy(arguments))
            for shard, arguments in messages
        ]
