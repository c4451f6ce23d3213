"""Opening format 1, in which each edge type has an adjacency of its own."""

from graphtap_kernels.graph import parts
from graphtap_kernels.graph.grouping import group_edges, list_edges
from graphtap_kernels.runtime.device import Device
from graphtap_server.catalog.manifest import Manifest, StoredArray, StoredVersion


def converted(host: Device, stored: StoredVersion) -> StoredVersion:
    """With the arrays of format 2, and the version that it had. Nothing is written."""
    manifest, unsaved = stored.manifest, dict(stored.unsaved)
    schema, kept = parts.schema_of(manifest.outline), {a.place: a for a in manifest.arrays}
    for node_type, edge_types in parts.types_into(schema).items():
        if len(edge_types) > 1:
            lists = []
            for edge_type in edge_types:
                places = [(*parts.incoming_at([edge_type]), name) for name in parts.ROW_ARRAYS]
                arrays = stored.read(places, is_mapped=True, check=True)
                own = parts.adjacency_of(host, schema, [edge_type], arrays)
                lists.append(list_edges(own, *schema.edges[edge_type][:3]))
                for place in places:
                    del kept[place]
            joined = group_edges(host, lists, range(schema.nodes[node_type]))
            unsaved |= parts.adjacency_arrays(edge_types, joined)
    kept |= {place: StoredArray.of(place, array) for place, array in unsaved.items()}
    listed = [kept[place] for place in sorted(kept)]
    manifest = Manifest(format=1, version=manifest.version, outline=manifest.outline, arrays=listed)
    return StoredVersion(stored.folder, manifest, unsaved)
