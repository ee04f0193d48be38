"""The rules, as pure functions over frozen data. Nothing here does I/O or reads a clock."""

from typing import TYPE_CHECKING

from helix_temporal.lazy_exports import lazy_exports

if not TYPE_CHECKING:  # `import helix_temporal` is enough for `helix_temporal.core.errors`.
    _, __getattr__, _ = lazy_exports(__name__)
