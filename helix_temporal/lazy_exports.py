"""Lets a package import each of its public names only when a program first asks for it."""

import sys
from collections.abc import Callable
from importlib.util import find_spec


def lazy_exports(
    package: str, homes: dict[str, str]
) -> tuple[list[str], Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__all__`, `__getattr__` and `__dir__`. `homes` has the names in each module.

    The package repeats those imports under `TYPE_CHECKING`, for editors and type checkers.
    """
    home_of = {name: home for home, names in homes.items() for name in names.split()}
    namespace = vars(sys.modules[package])

    def load(name: str) -> object:
        # Temporal's sandbox passes `__import__` through. `importlib` would load a second copy.
        if home := home_of.get(name):
            namespace[name] = getattr(__import__(home, fromlist=[name]), name)
        elif name.isidentifier() and not name.startswith("_") and find_spec(f"{package}.{name}"):
            namespace[name] = __import__(f"{package}.{name}", fromlist=["__name__"])
        else:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return namespace[name]

    return sorted(home_of), load, lambda: sorted({*namespace, *home_of})
