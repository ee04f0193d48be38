"""Maps an engine's name to its code, which is imported only when that engine is chosen."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from helix_temporal.core.errors import ErrorCode, HelixError, InvalidInputError
from helix_temporal.engine.options import ConnectOptions
from helix_temporal.engine.protocol import Engine
from helix_temporal.stores import SessionStore
from helix_temporal.stores.connection import settings_of

TEMPORAL_OPTIONS = ("temporal", "namespace", "tls", "api_key", "codec")


@dataclass(frozen=True)
class EngineKind:
    """An engine has a folder of its name on the client's side, and another on the worker's."""

    name: str
    title: str
    """What messages call it."""
    extra: str | None = None
    """The extra that installs its library, and that library's name."""
    has_one_worker: bool = False
    """Whether an app's other workers only stand by."""

    def open(
        self, options: ConnectOptions, store: SessionStore
    ) -> AbstractAsyncContextManager[Engine]:
        """The engine as a client sees it, for the length of a block."""
        side = import_module(f"helix_temporal.engine.{self.name}.connection")
        opening: AbstractAsyncContextManager[Engine] = side.open_engine(options, store)
        return opening

    def require_temporal(self, what: str) -> None:
        """Raise on any other engine. `what` begins the sentence."""
        if self is not TEMPORAL:
            raise HelixError(
                f"{what} needs Temporal, and the engine is {self.name!r}. Do without it, or use "
                "--engine temporal.",
                ErrorCode.FRAMEWORK_NEEDS_TEMPORAL,
            )

    def worker_side(self) -> ModuleType:
        """The module whose `serve` runs a worker."""
        return import_module(f"helix_workers.{self.name}.worker")


TEMPORAL = EngineKind("temporal", "Temporal")
ENGINES = {
    kind.name: kind
    for kind in (
        TEMPORAL,
        EngineKind("dbos", "DBOS", extra="dbos"),
        EngineKind("process", "the process engine", has_one_worker=True),
        EngineKind("cloudflare", "Cloudflare"),
    )
}


def engine_of(options: ConnectOptions) -> EngineKind:
    """The engine that the options or the environment choose. Raises if it can't be used so."""
    kind = ENGINES[settings_of(options).engine]
    for name in TEMPORAL_OPTIONS:
        if options.get(name) is not None:
            kind.require_temporal(f"The option {name!r}")
    for name in ("dbos", "cloudflare"):
        if options.get(name) is not None and kind.name != name:
            raise InvalidInputError(
                f"The option {name!r} needs {ENGINES[name].title}, and the engine is "
                f"{kind.name!r}. Do without it, or use --engine {name}."
            )
    if kind.extra and not find_spec(kind.extra):
        raise InvalidInputError(
            f"The engine {kind.name!r} needs an extra: pip install 'helix-temporal[{kind.extra}]'"
        )
    return kind
