"""An app's deploy record: its versions, the agents of each, and where new runs go."""

from helix_temporal.core.data import Frozen, replace
from helix_temporal.core.errors import ErrorCode, HelixError
from helix_temporal.core.records import FORMAT, Route

MAX_UNNAMED_VERSIONS = 50


class Version(Frozen):
    """One edition of an app's code."""

    name: str
    named: bool
    """An operator chose the name. Otherwise it is a hash of the code, and needs no managing."""
    private: bool = False
    """Its worker is there for its own process, and serves others only if nobody else does."""
    routes: dict[str, Route]
    """By agent name."""


class Deployment(Frozen):
    """All the versions of an app, oldest registration first."""

    format: int = FORMAT
    app: str
    current: str | None = None
    versions: tuple[Version, ...] = ()

    def find(self, name: str | None) -> Version | None:
        """The version with this name."""
        return next((version for version in self.versions if version.name == name), None)

    def register(self, version: Version) -> "Deployment":
        """Add a version. It becomes current, unless a named one is: that takes a cutover."""
        current = self.find(self.current)
        others = [other for other in self.versions if other.name != version.name]
        forgotten = [other for other in others if not other.named][:-MAX_UNNAMED_VERSIONS]
        return replace(
            self,
            current=current.name if current and current.named else version.name,
            versions=(*(other for other in others if other not in forgotten), version),
        )

    def forget(self, name: str) -> "Deployment":
        """Drop an unnamed version that no worker will serve again."""
        versions = tuple(version for version in self.versions if version.name != name)
        latest = versions[-1].name if versions else None
        current = latest if self.current == name else self.current
        return replace(self, current=current, versions=versions)

    def routes(self, agent: str) -> list[Route]:
        """Where a new run of `agent` may go, best first.

        Unnamed versions may be different programs in one data folder, so each keeps its agents.
        """
        current = self.find(self.current)
        if current is None:
            raise no_worker(self.app)
        unnamed = sorted((v for v in self.versions[::-1] if not v.named), key=lambda v: v.private)
        serving = [current] if current.named else unnamed
        if routes := [version.routes[agent] for version in serving if agent in version.routes]:
            return routes
        raise unknown_agent(agent, [name for version in serving for name in version.routes])


def unknown_agent(agent: str, known: list[str]) -> HelixError:
    """The refusal for an agent that no worker serves."""
    return HelixError(
        f"There is no agent {agent!r}. The workers serve: {', '.join(sorted(set(known)))}.",
        ErrorCode.VALIDATION_UNKNOWN_AGENT,
    )


def no_worker(app: str) -> HelixError:
    """The refusal for an app that has no version."""
    return HelixError(
        f"No worker serves app {app!r}. Start one with `helix worker APP`.",
        ErrorCode.FRAMEWORK_NO_WORKER,
        retryable=True,
    )
