"""Serves the console's files. They hold no data, so they need no credentials."""

from functools import cache
from hashlib import sha256
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
"""The Content-Security-Policy. Allowing no trusted type makes browsers refuse strings as markup."""

_FOLDER = Path(__file__).parents[1] / "console"
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}

router = APIRouter(include_in_schema=False)


@router.get("/")
def console_page(request: Request) -> Response:
    """The console's only page. It routes on the URL's fragment, so relative links always work."""
    return console_file(request, "index.html")


@router.get("/console/{name:path}")
def console_file(request: Request, name: str) -> Response:
    """A script, a style sheet or the icon."""
    if (path := _files().get(name)) is None:
        raise HTTPException(404)
    content = path.read_bytes()
    headers = {
        "Content-Security-Policy": POLICY,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-cache",
        "ETag": f'W/"{sha256(content).hexdigest()[:32]}"',
    }
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_TYPES[path.suffix])


@cache
def _files() -> dict[str, Path]:
    """The files that may be served. A request picks one of these, and can't name another path."""
    found = (path for path in _FOLDER.rglob("*") if path.suffix in _TYPES)
    return {path.relative_to(_FOLDER).as_posix(): path for path in found}
