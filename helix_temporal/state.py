"""An agent's typed state, to and from the data that the store keeps."""

from typing import Any

from pydantic import BaseModel, TypeAdapter

from helix_temporal.core.errors import ErrorCode, HelixError, InvalidInputError
from helix_temporal.core.limits import InputLimits
from helix_temporal.values import from_data, to_data


class StateSchema:
    """Only a state that can be read back is ever written."""

    def __init__(self, agent: str, kind: type[BaseModel]) -> None:
        self._agent = agent
        self._kind = kind
        self._adapter = TypeAdapter(kind)

    def load(self, data: dict[str, Any]) -> BaseModel:
        """The stored state as the agent's own type."""
        try:
            return from_data(self._adapter, data)
        except ValueError as error:
            raise HelixError(
                f"The session's state is not a valid {self._kind.__name__} of agent "
                f"{self._agent!r} ({error}). Give those fields defaults, or start a session with "
                "state=.",
                ErrorCode.STATE_SCHEMA_MISMATCH,
            ) from None

    def default(self, limits: InputLimits) -> dict[str, Any] | None:
        """A new session's state, unless a field has no default."""
        try:
            return self.dump({}, limits)
        except InvalidInputError:
            return None

    def dump(self, state: object, limits: InputLimits) -> dict[str, Any]:
        """The data to store for `state`, with the defaults filled in."""
        try:
            valid = from_data(self._adapter, to_data("The state", state, limits))
        except ValueError as error:
            raise InvalidInputError(
                f"The state is not a valid {self._kind.__name__} ({error})."
            ) from None
        data: dict[str, Any] = to_data("The state", valid, limits)
        limits.check_state(data)
        return data
