"""The operator's routes: versions, stuck runs and dead letters."""

from fastapi import APIRouter

from helix_temporal.client.deploys import DeployStatus, Drain
from helix_temporal.client.diagnosis import LiveRun, StuckRun
from helix_temporal.stores.dead_letters import DeadLetter
from helix_workers.server.auth import AuthenticatedRoute, OperatorDep
from helix_workers.server.responses import Json
from helix_workers.server.schemas import Body

router = APIRouter(prefix="/deploy", tags=["operating"], route_class=AuthenticatedRoute)


class Named(Body):
    version: str


class Draining(Named):
    migrate: bool = False


class Mending(Body):
    session_id: str


class Letters(Body):
    session_id: str
    position: int | None = None


@router.get("", response_model=DeployStatus)
async def deploy_status(helix: OperatorDep) -> Json:
    """Each version, with its live workers, its runs and its backlog."""
    return Json(await helix.deploy.status())


@router.post("/cutover", response_model=DeployStatus)
async def cutover(body: Named, helix: OperatorDep) -> Json:
    """Send new runs to a version."""
    await helix.deploy.cutover(body.version)
    return await deploy_status(helix)


@router.post("/rollback", response_model=DeployStatus)
async def rollback(helix: OperatorDep) -> Json:
    """Cut over to the version that was current before."""
    await helix.deploy.rollback()
    return await deploy_status(helix)


@router.post("/drain", response_model=Drain)
async def drain(body: Draining, helix: OperatorDep) -> Json:
    """Begin a drain, and name the runs that hold it up. Ask again until there are none."""
    return Json(await helix.deploy.drain(body.version, migrate=body.migrate, timeout=0))


@router.post("/retire", response_model=DeployStatus)
async def retire(body: Named, helix: OperatorDep) -> Json:
    """Take a drained version out of use."""
    await helix.deploy.retire(body.version)
    return await deploy_status(helix)


@router.get("/stuck", response_model=list[StuckRun])
async def stuck(helix: OperatorDep) -> Json:
    """The live runs that aren't moving."""
    return Json(await helix.deploy.stuck())


@router.post("/mend", response_model=LiveRun)
async def mend(body: Mending, helix: OperatorDep) -> Json:
    """Carry a live run on in a new workflow."""
    return Json(await helix.deploy.mend(body.session_id))


@router.get("/dead-letters", response_model=list[DeadLetter])
async def dead_letters(helix: OperatorDep) -> Json:
    """The events that were set aside because their hook kept stopping workers."""
    return Json(await helix.deploy.dead_letters())


@router.post("/resend", response_model=list[DeadLetter])
async def resend(body: Letters, helix: OperatorDep) -> Json:
    """Send a session's dead letters, or the one at `position`, to their hooks again."""
    return Json(await helix.deploy.resend(**dict(body)))


@router.post("/discard", response_model=list[DeadLetter])
async def discard(body: Letters, helix: OperatorDep) -> Json:
    """Remove a session's dead letters, or the one at `position`, without delivering them."""
    return Json(await helix.deploy.discard(**dict(body)))
