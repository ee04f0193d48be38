"""Finds an application's own source files, by reading its import statements.

Nothing is imported, and `sys.modules` doesn't decide what counts. So the result doesn't depend on
what else a process has loaded, and includes the modules that a function imports when it is called.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

HELIX = frozenset({"helix_temporal", "helix_activities", "helix_workflows", "helix_workers"})
_INSTALLED = frozenset({"site-packages", "dist-packages"})
_STANDARD_LIBRARY = Path(re.__file__).resolve().parents[1]

# `ast` would take seconds for a large application. A match within a string only adds a file.
_COMMENT = re.compile(r"#.*")
_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import\b[ \t]*(\([^)]*\)|[\w.,* \t]+)", re.M
)
_IMPORT_CALL = re.compile(r"""(?:import_module|__import__)\(\s*["'](\w[\w.]*)["']""")


class Sources:
    """The application's files among `files`, and those that they import, at any depth.

    An installed package is the application's only if it has one of `defining`, which define agents.
    """

    def __init__(self, defining: Iterable[Path], files: Iterable[Path]) -> None:
        defining = {file.resolve() for file in defining}
        self._packages = {_module_name(file)[0] for file in defining}
        self._roots = {root for file in defining for root in (file.parent, _import_root(file))}
        self._top_levels: dict[str, list[Path]] = {}
        self._followed: set[tuple[Path, str]] = set()
        self.texts: dict[Path, str] = {}
        seen, waiting = set[Path](), [*defining, *files]
        while waiting:
            if (found := waiting.pop()) in seen:
                continue
            seen.add(found)
            file = found.resolve()
            if file not in self.texts and file.is_file() and self.owns(file):
                self.texts[file] = read_source(file)
                waiting += self._imported_by(file)

    def owns(self, file: Path) -> bool:
        """Whether a file is the application's, and not Python's, Helix's or a dependency's."""
        package = _module_name(file)[0]
        if package in HELIX:
            return False
        if _INSTALLED.intersection(file.parts):
            return package in self._packages
        return not file.is_relative_to(_STANDARD_LIBRARY)

    def has_literal(self, value: str | float) -> bool:
        """Whether a value is written in the code, and so is no secret or setting of one machine."""
        if isinstance(value, str):
            return any(f'"{value}"' in text or f"'{value}'" in text for text in self.texts.values())
        number = re.compile(rf"(?<![\w.]){re.escape(repr(value))}(?![\w.])")
        return any(map(number.search, self.texts.values()))

    def _imported_by(self, file: Path) -> Iterator[Path]:
        root, package = _import_root(file), _module_name(file)[:-1]
        yield from _files_along(root, package)
        for name in _imports(self.texts[file]):
            path = name.lstrip(".").split(".")
            if dots := len(name) - len(name.lstrip(".")):
                yield from _files_along(file.parents[min(dots, len(file.parents)) - 1], path)
            elif path[0] not in HELIX and (root, name) not in self._followed:
                self._followed.add((root, name))
                for folder in {root, *self._roots, *self._folders_with(path[0])}:
                    yield from _files_along(folder, path)

    def _folders_with(self, top_level: str) -> list[Path]:
        """Where Python would import a top-level module from."""
        if top_level not in self._top_levels:
            places: list[str | None] = []
            with suppress(ImportError, ValueError):
                if top_level not in sys.stdlib_module_names and (spec := find_spec(top_level)):
                    places += spec.submodule_search_locations or [spec.origin]
            self._top_levels[top_level] = [Path(place).parent for place in places if place]
        return self._top_levels[top_level]


def is_helix_file(file: Path) -> bool:
    """Whether a file is part of Helix."""
    return _module_name(file)[0] in HELIX


def read_source(file: Path) -> str:
    """A file's text, with the same line ends on every system."""
    with suppress(OSError):
        return file.read_text("utf-8-sig", "replace")
    return ""


def _imports(text: str) -> frozenset[str]:
    """The dotted names that a module imports. A relative one starts with dots."""
    text = _COMMENT.sub("", text).replace("\\\n", " ")
    names = set(_IMPORT_CALL.findall(text) if "import_" in text else ())
    for module, listed in _IMPORT.findall("\n".join(_lines_that_import(text))):
        prefix = f"{module}." if module.strip(".") else module
        items = map(str.split, listed.strip("()").split(","))
        names.update(prefix + item[0] for item in items if item)
    return frozenset(names)


def _lines_that_import(text: str) -> Iterator[str]:
    """Each line with the word in it, and the rest of a list in brackets. This is only for speed."""
    for found in re.finditer(r"import[ \t]*(?:\([^)]*\))?.*", text):
        yield text[text.rfind("\n", 0, found.start()) + 1 : found.end()]


def _files_along(folder: Path, path: Iterable[str]) -> Iterator[Path]:
    """The files that importing a dotted name runs: each package's, and then the module's."""
    for name in filter(str.isidentifier, path):
        folder /= name
        yield folder.with_suffix(".py")
        if not folder.is_dir():
            return
        yield folder / "__init__.py"


def _import_root(file: Path) -> Path:
    """The folder that holds a file's top-level package, or the file itself if it is in none."""
    installed = (folder for folder in file.parents if folder.name in _INSTALLED)
    plain = (folder for folder in file.parents if not (folder / "__init__.py").exists())
    return next(installed, None) or next(plain, file.parent)


def _module_name(file: Path) -> tuple[str, ...]:
    return file.relative_to(_import_root(file)).with_suffix("").parts
