"""Whether a stored version has anything that has been removed from the current one."""

from graphtap_kernels.arrays.id_sets import NONE
from graphtap_kernels.changes.queries import sharing_codes, unused_categories
from graphtap_kernels.graph import parts
from graphtap_kernels.graph.derivation import Derivation
from graphtap_kernels.graph.keys import find_keys
from graphtap_kernels.graph.schema import Owner
from graphtap_kernels.graph.snapshot import Snapshot
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_kernels.runtime.portable import HostArray
from graphtap_server.catalog.manifest import StoredVersion
from graphtap_server.catalog.served import Served


def _has_lost_texts(graph: Snapshot, owner: Owner, name: str, texts: HostArray) -> bool:
    if not (own := graph.columns[owner].categories.get(name)):
        return False
    alike = sharing_codes(graph, owner, name)
    if not any(graph.topology.removed(each).size for each in alike):
        return False
    with graph.device.working():
        return bool(set(texts) - {None, *own.values[~unused_categories(graph, alike, name)]})


def holds_removed(stored: StoredVersion, head: Served) -> bool:
    graph, manifest = head.local, stored.manifest
    gone = parts.own_removed(graph)
    if manifest.load != head.load:  # Ids cannot tell, and the keys are no more.
        return any(isinstance(owner, str) for owner in gone)
    roles, schema = ("removed", "categories", "keys", "derived"), parts.schema_of(manifest.outline)
    places = [each.place for each in manifest.arrays if each.place[2] in roles]
    arrays = stored.read(places, is_mapped=False, check=True)
    removed = parts.removed_of(manifest.outline, arrays)
    theirs = {t: removed.get(t, NONE).others(schema.count(t)) for t in gone}
    if any(ids.has(theirs[t]).any() for t, ids in gone.items()):
        return True
    for (kind, type_name, role, name), array in arrays.items():
        if role == "derived" and Derivation(array).meets(graph.topology.removed):
            return True
        owner, names = parts.owner_at(kind, type_name), Vocabulary(array)
        if role == "categories" and _has_lost_texts(graph, owner, name, names.values):
            return True
        # The same edges may have been loaded again with other keys.
        if role == "keys" and type_name in gone:
            found = find_keys(graph, type_name, names.values[theirs[type_name]])
            if (found < 0).any():
                return True
    return False
