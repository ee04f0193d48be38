"""Measures JSON as it arrives, since a body can take thirty times its size once it is parsed."""

from itertools import accumulate

MAX_DEPTH = 500
"""A little under what Python's parser can take. The `nesting` limit is checked after parsing."""

_NO_BRACKET = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = dict.fromkeys(b"[{", 1) | dict.fromkeys(b"]}", -1)


class JsonSize:
    """Running totals for a JSON stream: bytes, approximate number of values, and greatest depth."""

    def __init__(self) -> None:
        self.size = self.values = self.deepest = 0
        self._depth = 0
        self._in_string = False
        self._escape = b""

    def add(self, chunk: bytes) -> None:
        """Count the next chunk, which may end in the middle of a token."""
        self.size += len(chunk)
        bare = self._outside_strings(chunk)
        self.values += sum(map(bare.count, b",:[{"))
        steps = map(_STEPS.__getitem__, bare.translate(None, _NO_BRACKET))
        depths = list(accumulate(steps, initial=self._depth))
        self._depth, self.deepest = depths[-1], max(self.deepest, max(depths))

    def _outside_strings(self, chunk: bytes) -> bytes:
        plain = (self._escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if plain.endswith(b"\\") else b""
        pieces = plain.split(b'"')
        outside = pieces[self._in_string :: 2]
        self._in_string ^= len(pieces) % 2 == 0
        return b"".join(outside)
