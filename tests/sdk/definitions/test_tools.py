"""Tools and agents as they are defined, with no runtime."""

from datetime import timedelta
from functools import partial
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr

from helix_temporal import Agent, HelixError, ToolContext, tool


class Ledger(BaseModel):
    credits: int = 0


class Vault(BaseModel):
    keys: list[SecretStr] | None = None


def test_the_schema_comes_from_the_signature_and_the_docstring():
    @tool
    def search(
        ctx: ToolContext[Ledger],
        schema: str,
        _kind: Literal["a", "b"] = "a",
        limit: Annotated[int, Field(le=9)] = Field(3, description="How many."),
    ):
        """Find things.

        Args:
            schema: Where to look.
        """

    assert search.schema.description == "Find things."
    assert search.schema.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["schema"],
        "properties": {
            "schema": {"type": "string", "description": "Where to look."},
            "_kind": {"type": "string", "enum": ["a", "b"], "default": "a"},
            "limit": {"type": "integer", "maximum": 9, "default": 3, "description": "How many."},
        },
    }
    assert search.signature.bind({"schema": "x"}) == {"schema": "x", "_kind": "a", "limit": 3}


def test_a_tool_can_still_be_called_as_a_function():
    @tool(timeout=timedelta(minutes=1))
    def credit(ctx: ToolContext[Ledger], amount: int) -> int:
        ctx.emit("noise")
        return ctx.state.credits + amount

    assert credit(ToolContext("s", "c", "k", Ledger(credits=1)), 2) == 3
    assert credit.seconds == 60


def test_methods_partials_and_callable_objects_are_tools():
    class Shop:
        def price(self, item: str, token: str) -> int: ...

        def __call__(self, item: str) -> int: ...

    tools = [tool(Shop(), name="a"), tool(partial(Shop().price, token="secret"), name="b")]

    assert [list(t.schema.parameters["properties"]) for t in tools] == [["item"], ["item"]]


def plain(a: int) -> None: ...
def starred(*args) -> None: ...
def opaque(a: type(iter(()))) -> None: ...
def stateful(ctx: ToolContext[Ledger]) -> None: ...
def bare(ctx) -> None: ...
def generator():
    yield


@pytest.mark.parametrize(
    ("define", "complaint"),
    [
        (lambda: tool("plain"), "is a function"),
        (lambda: tool(lambda: 1), "needs a name"),
        (lambda: tool(starred), "can't be passed by name"),
        (lambda: tool(opaque), "can't be described"),
        (lambda: tool(generator), "is a generator"),
        (lambda: tool(plain, timeout=0), "timeout above zero"),
        (lambda: tool(plain, local=True, task_queue="q"), "both local and"),
        (lambda: tool(bare), "with ToolContext"),
        (lambda: tool(plain, client=True, approval=True), "answered by the client"),
        (lambda: tool(plain, approval=lambda a, b: True), "takes 'b'"),
        (lambda: Agent("a", model="m", state=Vault), "would lose Vault.keys"),
        (lambda: Agent("", model="m"), "non-empty"),
        (lambda: Agent("a", model=None), "needs a model"),
        (lambda: Agent("a", model="m", tools=plain), "in a list"),
        (lambda: Agent("a", model="m", tools=[plain, plain]), "two tools named"),
        (lambda: Agent("a", model="m", tools=[stateful]), "Pass state=Ledger"),
        (lambda: Agent("a", model="m", state=Ledger()), "model class"),
        (lambda: Agent("a", model="m", max_steps=0), "max_steps"),
    ],
)
def test_a_bad_definition_is_refused_where_it_is_written(define, complaint):
    with pytest.raises(HelixError, match=complaint) as refusal:
        define()

    assert refusal.value.code == "validation_error"


def test_a_tool_that_takes_deps_needs_an_agent_that_has_them():
    def query(ctx: ToolContext[None, dict]) -> None: ...

    with pytest.raises(HelixError, match="Pass deps="):
        Agent("a", model="openai:x", tools=[query])
