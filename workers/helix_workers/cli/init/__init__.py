"""`helix init`: writes a small app with a test."""

import json
import re
import shlex
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Annotated

from cyclopts import Parameter

from helix_temporal.core.errors import InvalidInputError
from helix_workers.cli.output.terminal import standard_terminal

FILES = "app.py", "test_app.py", "pyproject.toml", "README.md"
DISTRIBUTION = "helix-temporal"


def init(folder: Annotated[Path, Parameter(help="Default: the current one.")] = Path(), /) -> None:
    """Write an agent, its tests, a pyproject.toml and a README. Nothing is overwritten."""
    installed = distribution(DISTRIBUTION)
    values = {
        "name": _project_name(folder),
        "requirement": json.dumps(
            requirement(installed.version, installed.read_text("direct_url.json"))
        ),
    }
    templates = files(__name__) / "template"
    texts = {name: (templates / f"{name}.tmpl").read_text("utf-8") for name in FILES}
    _write(folder, {name: Template(text).substitute(values) for name, text in texts.items()})
    go = "" if folder == Path() else f"  cd {shlex.quote(str(folder))}\n"
    standard_terminal().write(
        f"Wrote {', '.join(FILES)}. The tests need no key:\n\n{go}  uv run pytest\n\n"
        "README.md has the next steps, also for pip.\n"
    )


def requirement(version: str, direct_url: str | None) -> str:
    """The new project's dependency on Helix. A copy installed from a URL is pinned to that URL."""
    if direct_url is None:
        return f"{DISTRIBUTION}>={version}"
    origin = json.loads(direct_url)
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := origin.get("subdirectory"):
        url = f"{url}#subdirectory={subdirectory}"
    return f"{DISTRIBUTION} @ {url}"


def _project_name(folder: Path) -> str:
    name = "-".join(re.findall(r"[a-z0-9]+", folder.resolve().name.lower()))
    return "my-agent" if name in ("", DISTRIBUTION) else name


def _write(folder: Path, texts: dict[str, str]) -> None:
    """Write all of the files, or none of them."""
    written: list[Path] = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if taken := [name for name in texts if (folder / name).exists()]:
            raise InvalidInputError(
                f"{folder.absolute()} already has {', '.join(taken)}, so nothing was written. "
                "Name a new folder: helix init my-agent"
            )
        for name, text in texts.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                written.append(folder / name)
                file.write(text)
    except OSError as error:
        for path in written:
            path.unlink()
        raise InvalidInputError(f"Can't write to {folder}: {error}. Name another folder.") from None
