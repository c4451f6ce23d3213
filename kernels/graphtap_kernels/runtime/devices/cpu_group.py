"""The CPU's stable sort by a small key.

A counting sort misses the cache at every key once there are many. So a large one takes two passes
that threads share: each chunk of keys is ordered by bucket, and then each bucket by key.
"""

from graphtap_kernels.runtime.intrinsics import AHEAD, i64, prefetch, u64
from graphtap_kernels.runtime.portable import Array, cpu_function

# Between the passes, an item is its place in its chunk above its key's place in its bucket.
CHUNK_BITS, BUCKET_BITS = 20, 12
CHUNK, BUCKET = 1 << CHUNK_BITS, 1 << BUCKET_BITS


def pays_in_buckets(keys: int, count: int) -> bool:
    return keys > 2 * CHUNK and count > 16 * BUCKET


@cpu_function
def counting_sort(keys: Array, offsets: Array, order: Array) -> None:
    """`offsets[key + 1]` starts as its group's first position and ends as the next group's."""
    last = len(keys) - 1
    for i in range(len(keys)):
        prefetch(offsets, keys[u64(min(i + AHEAD, last))] + 2)
        offsets[u64(keys[i] + 2)] += 1
    for key in range(2, len(offsets)):
        offsets[key] += offsets[key - 1]
    for i in range(len(keys)):
        prefetch(offsets, keys[u64(min(i + 2 * AHEAD, last))] + 1)
        prefetch(order, offsets[u64(keys[u64(min(i + AHEAD, last))] + 1)])
        cursor = u64(keys[i] + 1)
        order[u64(offsets[cursor])] = i
        offsets[cursor] += 1


@cpu_function
def offsets_of_sorted(keys: Array, offsets: Array) -> None:
    """`offsets` comes in as zeros."""
    for i in range(len(keys)):
        offsets[u64(keys[i] + 1)] = i + 1
    for key in range(1, len(offsets)):
        offsets[key] = max(offsets[key], offsets[key - 1])


@cpu_function
def order_chunks(start: int, stop: int, keys: Array, cuts: Array, items: Array) -> None:
    """`cuts[chunk]` comes in as zeros, and is used as `counting_sort` uses its offsets."""
    for chunk in range(start, stop):
        first, cursors = chunk * CHUNK, cuts[chunk]
        own = keys[first : first + CHUNK]
        for i in range(len(own)):
            cursors[u64((own[i] >> BUCKET_BITS) + 2)] += 1
        for bucket in range(2, len(cursors)):
            cursors[bucket] += cursors[bucket - 1]
        for i in range(len(own)):
            cursor = u64((own[i] >> BUCKET_BITS) + 1)
            items[u64(first + cursors[cursor])] = i << BUCKET_BITS | own[i] & (BUCKET - 1)
            cursors[cursor] += 1


@cpu_function
def order_buckets(
    start: int, stop: int, cuts: Array, items: Array, starts: Array, offsets: Array, order: Array
) -> None:
    """`offsets` comes in as zeros. `starts` says where in `order` each bucket begins."""
    for bucket in range(start, stop):
        cursors = offsets[bucket * BUCKET + 1 : (bucket + 1) * BUCKET + 1]
        for chunk in range(len(cuts)):
            first = chunk * CHUNK
            for at in range(first + cuts[chunk, bucket], first + cuts[chunk, bucket + 1]):
                cursors[u64(items[u64(at)] & (BUCKET - 1))] += 1
        total = starts[bucket]
        for key in range(len(cursors)):
            cursors[key], total = total, total + cursors[key]
        for chunk in range(len(cuts)):
            first = chunk * CHUNK
            for at in range(first + cuts[chunk, bucket], first + cuts[chunk, bucket + 1]):
                item = i64(items[u64(at)])
                cursor = u64(item & (BUCKET - 1))
                order[u64(cursors[cursor])] = first + (item >> BUCKET_BITS)
                cursors[cursor] += 1
