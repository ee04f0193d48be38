"""Lets a package import each of its public names only when a program first asks for it."""

import ast
import inspect
import sys
from collections.abc import Callable
from contextlib import nullcontext
from importlib.util import find_spec


def lazy_exports(
    package: str,
) -> tuple[list[str], Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__all__`, `__getattr__` and `__dir__`.

    Its public names are those that it imports as `name as name` under `if TYPE_CHECKING`. So they
    are written once, where editors and type checkers read them too.
    """
    namespace = vars(sys.modules[package])
    source = ast.parse(inspect.getsource(sys.modules[package]))
    imports = (node for node in ast.walk(source) if isinstance(node, ast.ImportFrom))
    home_of = {name.name: node.module for node in imports for name in node.names if name.asname}

    def load(name: str) -> object:
        # Inside Temporal's workflow sandbox, a plain import would give us a second copy to keep.
        sandbox = getattr(sys.modules.get("temporalio.workflow"), "unsafe", None)
        with sandbox.imports_passed_through() if sandbox else nullcontext():
            if home := home_of.get(name):
                namespace[name] = getattr(__import__(home, fromlist=[name]), name)
            elif name.isidentifier() and name[0] != "_" and find_spec(f"{package}.{name}"):
                namespace[name] = __import__(f"{package}.{name}", fromlist=["__name__"])
            else:
                raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return namespace[name]

    return sorted(home_of), load, lambda: sorted({*namespace, *home_of})
