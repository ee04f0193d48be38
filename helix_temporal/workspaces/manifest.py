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
    """What is at one path."""

    kind: Kind
    mode: int = 0
    size: int = 0
    digest: str = ""
    """The blob with a file's content."""
    target: bytes = b""
    """Where a link points."""


Entries: TypeAlias = Mapping[bytes, Entry]
"""By path from the workspace's top. Paths are bytes, so that no worker's locale has a say."""


@dataclass(frozen=True)
class Node:
    """A leaf has entries, and any other node has children."""

    entries: Entries = field(default_factory=dict)
    children: tuple[str, ...] = ()

    def encode(self) -> bytes:
        """The stored form. Latin-1 takes any bytes through JSON."""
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
    """A whole workspace. An empty one has no root."""

    root: str | None = None
    entries: Entries = field(default_factory=dict)
    nodes: Mapping[str, Node] = field(default_factory=dict)

    @classmethod
    def of(cls, entries: Entries) -> Self:
        """The manifest that lists `entries`."""
        nodes: dict[str, Node] = {}

        def grow(paths: list[tuple[str, bytes]], depth: int) -> str:
            if len(paths) <= LEAF_ENTRIES:
                node = Node({path: entries[path] for _, path in paths})
            else:
                shares = defaultdict(list)
                for hashed in paths:
                    shares[hashed[0][depth]].append(hashed)
                node = Node(children=tuple(grow(shares[k], depth + 1) for k in sorted(shares)))
            digest = digest_of(node.encode())
            nodes[digest] = node
            return digest

        root = grow([(sha256(path).hexdigest(), path) for path in entries], 0) if entries else None
        return cls(root, entries, nodes)

    @classmethod
    def assemble(cls, root: str | None, nodes: Mapping[str, Node]) -> Self:
        """The manifest that stored nodes make up, once it is known to stay within its folder."""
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
