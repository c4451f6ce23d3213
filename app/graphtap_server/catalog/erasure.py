"""Whether a stored version has anything that has been removed from the current one."""

from graphtap_kernels.arrays.id_sets import NONE
from graphtap_kernels.changes.queries import unused_categories
from graphtap_kernels.graph import parts
from graphtap_kernels.graph.vocabulary import Vocabulary
from graphtap_server.catalog.manifest import StoredVersion
from graphtap_server.catalog.served import Served


def holds_removed(stored: StoredVersion, head: Served) -> bool:
    graph, manifest = head.local, stored.manifest
    gone = parts.own_removed(graph)
    if manifest.load != head.load:  # Ids cannot tell, and the keys are no more.
        return any(isinstance(owner, str) for owner in gone)
    places = [each.place for each in manifest.arrays if each.place[2] in ("removed", "categories")]
    arrays, schema = (
        stored.read(places, is_mapped=False, check=True),
        parts.schema_of(manifest.outline),
    )
    theirs = parts.removed_of(manifest.outline, arrays)
    if any(ids.has(theirs.get(t, NONE).others(schema.count(t))).any() for t, ids in gone.items()):
        return True
    for (kind, type_name, role, name), texts in arrays.items():
        owner = parts.owner_at(kind, type_name)
        if role == "categories" and owner in gone and name in graph.columns[owner].categories:
            with graph.device.working():
                used = (
                    graph.columns[owner]
                    .categories[name]
                    .values[~unused_categories(graph, owner, name)]
                )
            if set(Vocabulary(texts).values) - {None, *used}:
                return True
    return False
