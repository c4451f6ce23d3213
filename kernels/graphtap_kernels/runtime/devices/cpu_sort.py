"""The CPU's stable sort within each row."""

from graphtap_kernels.runtime.intrinsics import i64, u64
from graphtap_kernels.runtime.portable import Array, cpu_function, helper

RUN = 32  # Runs this long are ordered by counting ranks, which has no branch to mispredict.


@helper
def _merge(keys: Array, source: Array, begin: int, middle: int, end: int, target: Array) -> None:
    left, right, out = begin, middle, begin
    while left < middle and right < end:
        one, other = source[u64(left)], source[u64(right)]
        from_right = i64(keys[u64(other)] < keys[u64(one)])
        target[u64(out)] = other if from_right else one
        left, right, out = left + 1 - from_right, right + from_right, out + 1
    rest = left if left < middle else right
    for i in range(end - out):
        target[u64(out + i)] = source[u64(rest + i)]


@cpu_function
def sort_rows(
    start: int, stop: int, offsets: Array, keys: Array, spare: Array, order: Array
) -> None:
    for row in range(start, stop):
        begin, end = offsets[row], offsets[row + 1]
        source, target, length = order, spare, RUN
        while length < end - begin:  # Start in whichever array makes the last merge end in `order`.
            source, target, length = target, source, 2 * length
        for first in range(begin, end, RUN):
            last = min(first + RUN, end)
            for i in range(first, last):
                key, rank = keys[u64(i)], first
                for j in range(first, last):
                    rank += i64((keys[u64(j)] < key) | ((keys[u64(j)] == key) & (j < i)))
                source[u64(rank)] = i
        length = RUN
        while length < end - begin:
            for first in range(begin, end, 2 * length):
                middle = min(first + length, end)
                _merge(keys, source, first, middle, min(middle + length, end), target)
            source, target, length = target, source, 2 * length


@cpu_function
def merge_parts(
    start: int,
    stop: int,
    begin: int,
    end: int,
    length: int,
    keys: Array,
    spare: Array,
    order: Array,
) -> None:
    """Each pair of a long row's sorted parts becomes one."""
    for pair in range(start, stop):
        first = begin + 2 * length * pair
        last = min(first + 2 * length, end)
        _merge(keys, order, first, first + length, last, spare)
        for i in range(first, last):
            order[u64(i)] = spare[u64(i)]
