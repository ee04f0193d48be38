"""The RFC 6902 patch between two JSON values.

A patch is all that is stored of a change, so it has to give back the very same value: `true` is not
`1`, and keys keep their order. The diff in `jsonpatch` promises neither.
"""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from helix_temporal.core.serialization import to_json

Operations: TypeAlias = Iterator[dict[str, Any]]


def diff(old: Any, new: Any, path: str = "") -> Operations:
    """The operations that turn `old` into `new`."""
    if old == new and to_json(old) == to_json(new):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        yield from _objects(old, new, path)
    elif isinstance(old, list) and isinstance(new, list):
        yield from _arrays(old, new, path)
    else:
        # `jsonpatch` won't replace a member named "-". Adding over one means the same.
        yield {"op": "add" if path.endswith("/-") else "replace", "path": path, "value": new}


def _objects(old: dict[str, Any], new: dict[str, Any], path: str) -> Operations:
    def at(key: str) -> str:
        return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"

    # A member can only be added at the end, so one that is out of order goes and comes back.
    keys, kept = list(new), 0
    for key, value in old.items():
        if kept < len(keys) and key == keys[kept]:
            kept += 1
            yield from diff(value, new[key], at(key))
        else:
            yield {"op": "remove", "path": at(key)}
    for key in keys[kept:]:
        yield {"op": "add", "path": at(key), "value": new[key]}


def _arrays(old: list[Any], new: list[Any], path: str) -> Operations:
    before, after = [to_json(item) for item in old], [to_json(item) for item in new]
    first = common_length(before, after)
    last = common_length(before[first:][::-1], after[first:][::-1])
    before, after = before[first : len(old) - last], after[first : len(new) - last]
    dropped = _slid_by(before, after)
    for _ in range(dropped):
        yield {"op": "remove", "path": f"{path}/{first}"}
    paired = first + min(len(before) - dropped, len(after))
    for index in range(first, paired):
        yield from diff(old[index + dropped], new[index], f"{path}/{index}")
    for _ in range(len(before) - dropped - len(after)):
        yield {"op": "remove", "path": f"{path}/{paired}"}
    for index in range(paired, first + len(after)):
        yield {"op": "add", "path": f"{path}/{index}", "value": new[index]}


def common_length(left: Sequence[str], right: Sequence[str]) -> int:
    """How many items both begin with."""
    differing = (index for index, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(differing, min(len(left), len(right)))


def _slid_by(before: list[str], after: list[str]) -> int:
    """How many items a queue lost at its front while it grew at its end, or else 0."""
    dropped = before.index(after[0]) if after and after[0] in before else 0
    return dropped if before[dropped:] == after[: len(before) - dropped] else 0
