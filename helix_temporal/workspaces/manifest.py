"""What a workspace holds, as a hash trie over its paths.

The trie's shape follows from the paths alone, and not from the folders that they are in. So equal
workspaces have equal roots, and one change makes one new leaf and the few nodes above it.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Literal, NamedTuple, Self, TypeAlias

from helix_temporal.core.errors import InvalidStoredStateError
from helix_temporal.core.session.blob_refs import digest_of

LEAF_ENTRIES = 32

Kind: TypeAlias = Literal["file", "folder", "link"]


class Entry(NamedTuple):
    """The file, folder or symbolic link at one path."""

    kind: Kind
    mode: int = 0
    size: int = 0
    digest: str = ""
    """The digest of a file's content."""
    target: bytes = b""
    """Where a link points."""


Entries: TypeAlias = Mapping[bytes, Entry]
"""Entries by path within the workspace. Paths are bytes, so they don't depend on a locale."""


@dataclass(frozen=True)
class Node:
    """A node of the trie. A leaf has entries, and any other node has its children's digests."""

    entries: Entries = field(default_factory=dict)
    children: tuple[str, ...] = ()

    def encode(self) -> bytes:
        """The stored form: JSON, with paths decoded as Latin-1 so that any bytes survive."""
        rows = [
            [path.decode("latin-1"), e.kind, e.mode, e.size, e.digest, e.target.decode("latin-1")]
            for path, e in sorted(self.entries.items())
        ]
        fields = {"entries": rows, "children": self.children}
        return json.dumps(fields, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Read what `encode` wrote."""
        try:
            fields = json.loads(data)
            entries = {
                path.encode("latin-1"): Entry(kind, mode, size, digest, target.encode("latin-1"))
                for path, kind, mode, size, digest, target in fields["entries"]
            }
            return cls(entries, tuple(fields["children"]))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InvalidStoredStateError("A workspace's manifest doesn't parse.") from None


@dataclass(frozen=True)
class Manifest:
    """The list of everything in a workspace. An empty one has no root."""

    root: str | None = None
    entries: Entries = field(default_factory=dict)
    nodes: Mapping[str, Node] = field(default_factory=dict)

    @classmethod
    def of(cls, entries: Entries) -> Self:
        """Build the trie for `entries`."""
        nodes: dict[str, Node] = {}

        def build(paths: list[tuple[str, bytes]], depth: int) -> str:
            if len(paths) <= LEAF_ENTRIES:
                node = Node({path: entries[path] for _, path in paths})
            else:
                buckets = defaultdict(list)
                for hashed in paths:
                    buckets[hashed[0][depth]].append(hashed)
                node = Node(children=tuple(build(buckets[k], depth + 1) for k in sorted(buckets)))
            digest = digest_of(node.encode())
            nodes[digest] = node
            return digest

        root = build([(sha256(path).hexdigest(), path) for path in entries], 0) if entries else None
        return cls(root, entries, nodes)

    @classmethod
    def assemble(cls, root: str | None, nodes: Mapping[str, Node]) -> Self:
        """Build a manifest from stored nodes. Raises if a path could lead out of the workspace."""
        entries = {path: entry for node in nodes.values() for path, entry in node.entries.items()}
        folders = {path + b"/" for path, entry in entries.items() if entry.kind == "folder"}
        for path in entries:
            parent, slash, name = path.rpartition(b"/")
            if name in (b"", b".", b"..") or (slash and parent + slash not in folders):
                raise InvalidStoredStateError(f"A workspace's manifest has the bad path {path!r}.")
        return cls(root, entries, nodes)


def sizes_of(entries: Entries) -> dict[str, int]:
    """The size of each distinct file content, by digest."""
    return {entry.digest: entry.size for entry in entries.values() if entry.digest}
