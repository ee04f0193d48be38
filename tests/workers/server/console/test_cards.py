"""The cards of approvals and questions, in Chromium."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from playwright.async_api import expect
from pydantic import BaseModel

from helix_temporal import Agent, ToolContext, tool
from helix_temporal.core.rules.coding_turn import Approval, suspend_program
from helix_temporal.testing import ScriptedModel, call
from helix_workers.server import Principal
from helix_workers.testing import in_process
from tests.support.coding_sessions import Coder, calling, files
from tests.support.console import IN_BROWSER, button, is_now, picture

pytestmark = IN_BROWSER

DOUBLE_CLICK_THAT_ENDS_HERE = """(target) => [document.body, target].forEach(
    (each) => each.dispatchEvent(new MouseEvent("click", { bubbles: true, detail: 1 })))"""


class Visit(BaseModel):
    name: str
    day: date
    hour: time
    confirmed_at: datetime
    fee: Decimal
    rooms: list[str]


class Customer(BaseModel):
    name: str


@tool(approval=True)
def refund(order: str, amount: int, receipt: int = 0) -> str:
    return f"{order} {amount} {receipt}"


@tool(approval=True, timeout=600)
def ship(order: str) -> str:
    return "shipped"


@tool(client=True, timeout=600)
def book(question: str) -> Visit: ...


@tool(durable=True)
async def survey(ctx: ToolContext) -> str:
    try:
        return await ctx.ask("How did we do?", timeout=600)
    except TimeoutError:
        return "no answer"


def refunding(request):
    last = request.messages[-1]
    is_new = last.role == "user" and not last.hidden
    return call("refund", order=last.text, amount=129, receipt=2**60 + 1) if is_new else "Done."


@pytest.fixture
def serve(stack, clock):
    def serve(*agents, **options):
        return stack.enter_async_context(in_process(agents, clock=clock, **options))

    return serve


async def pause(helix, agent, text, session_id, **options):
    run = await helix.execute(agent, text, session_id=session_id, **options)
    return (await run.result()).pending


def card(page, text):
    return page.locator(".request", has_text=text)


async def middle_of(target):
    await target.hover()
    await expect(target).to_be_enabled()
    box = await target.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


async def boxes(page):
    return [await each.bounding_box() for each in await page.locator(".request").all()]


async def test_no_card_moves_whatever_is_answered_arrives_or_fails(serve, visit):
    helix = await serve(Agent("billing", model=ScriptedModel(refunding), tools=[refund]))
    await pause(helix, "billing", "A-1", "first")
    await pause(helix, "billing", "B-2", "second")
    page = await visit(helix, "/#/inbox")
    spot = await middle_of(button(card(page, "A-1"), "Approve"))
    before = await boxes(page)

    await page.mouse.click(*spot)
    await expect(card(page, "A-1")).to_contain_text("Approved by you")
    await page.mouse.click(*spot)
    [other] = await helix.pending()
    await page.route("**/approvals", lambda route: route.abort())
    await button(card(page, "B-2"), "Deny").click()
    await expect(card(page, "B-2").get_by_role("alert")).to_contain_text("can't be reached")
    assert await boxes(page) == before
    await helix.session("second").deny(other.call_id, "Too <b>late</b>. " * 20, by="maya")
    await pause(helix, "billing", "C-3", "third")

    await expect(card(page, "B-2")).to_contain_text("Denied by maya")
    await expect(card(page, "C-3")).to_contain_text("third")
    assert (await boxes(page))[:2] == before
    await picture(page, "cards")

    await page.unroute("**/approvals")
    await button(page, "Clear finished").click()
    await expect(page.locator(".request")).to_have_count(1)
    await expect(button(page, "Approve")).to_be_enabled()
    await button(page, "Deny").evaluate(DOUBLE_CLICK_THAT_ENDS_HERE)
    await page.keyboard.press("Alt+a")
    await page.keyboard.press("Control+Enter")
    await expect(card(page, "C-3")).to_contain_text("Approved by you")


async def test_in_a_chat_the_next_step_s_card_doesn_t_take_the_second_click(serve, visit):
    steps = (call("refund", order=order, amount=1) for order in ("A-1", "B-2"))
    helix = await serve(Agent("a", model=ScriptedModel(*steps, "Done."), tools=[refund]))
    await pause(helix, "a", "Refund both.\n" * 40, "s")
    page = await visit(helix, "/#/sessions/s")
    spot = await middle_of(button(page, "Approve"))
    [before] = await boxes(page)

    await page.mouse.click(*spot)
    await expect(button(card(page, "B-2"), "Approve")).to_be_enabled()
    await page.mouse.click(*spot)

    await expect(card(page, "A-1")).to_contain_text("Approved by you")
    assert (await boxes(page))[0] == pytest.approx(before, abs=1)
    assert [each.arguments["order"] for each in await helix.pending()] == ["B-2"]
    await page.mouse.move(0, 0)
    await expect(button(page, "Approve")).to_be_in_viewport()
    await picture(page, "cards-chat")
    await button(page, "Deny").click()
    await is_now(page, "done")


async def test_a_form_outlasts_a_reload_and_its_deadline_and_a_question_ends(serve, visit, clock):
    helix = await serve(
        Agent("a", model=ScriptedModel(call("book", question="When?"), "Ok."), tools=[book]),
        Agent("b", model=ScriptedModel(call("survey"), "Ok."), tools=[survey]),
        Agent("c", model=ScriptedModel(call("ship", order="A-1"), "Ok."), tools=[ship]),
    )
    for name in "abc":
        await pause(helix, name, "Help me with my lamp", name)
    page = await visit(helix, "/#/inbox")
    form, question, approval = (card(page, text) for text in ("When?", "How did we do?", "A-1"))
    await expect(form.get_by_role("timer")).to_contain_text("Expires in")
    await expect(question.locator(".badge")).to_have_text("question")
    await form.get_by_label("Fee").fill("12,5")
    before = await boxes(page)
    await button(form, "Send answer").click()
    await expect(form.locator(".caption .fault")).to_have_text(
        [
            "Fill this in.",
            "Pick a date.",
            "Pick a time.",
            "Pick a date and a time.",
            "Enter a number, such as 12.50.",
        ]
    )
    assert [box["height"] for box in await boxes(page)] == [box["height"] for box in before]
    await picture(page, "cards-form")
    typed = {
        "Name": "Ada",
        "Day": "2031-05-06",
        "Hour": "09:30",
        "Confirmed at": "2031-05-01T12:00",
        "Fee": "12.50",
    }
    for label, text in typed.items():
        await form.get_by_label(label).fill(text)
    await button(form, "Add an item").click()
    await page.keyboard.type("hall")

    await clock.advance(601)

    await expect(question).to_contain_text("Expired. The tool went on without an answer")
    await expect(question.get_by_role("button")).to_have_count(0)
    await expect(approval).to_contain_text("Expired. It did not run.")
    await page.set_viewport_size({"width": 390, "height": 1700})
    await picture(page, "cards-phone")
    await button(approval, "Approve").click()
    await expect(approval).to_contain_text("after it had expired. Nothing ran")
    await page.reload()
    await expect(form).to_contain_text("Expired.")
    await page.evaluate("location.hash = '#/sessions/a'")
    await is_now(page, "done")
    await expect(form.get_by_label("Item")).to_have_value("hall")
    await button(form, "Send answer").click()
    await expect(form.locator(".badge")).to_have_text("answered late")
    [late] = await helix.store.list_late_answers("a")
    assert Visit(**late.result.value) == Visit(
        name="Ada",
        day=date(2031, 5, 6),
        hour=time(9, 30),
        confirmed_at=datetime(2031, 5, 1, 12).astimezone(UTC),
        fee=Decimal("12.50"),
        rooms=["hall"],
    )


async def test_edited_arguments_run_as_the_form_shows_them(serve, visit):
    ran = []

    @tool(approval=True)
    def meet(
        start: datetime, end: datetime, room: str = "A", host: str | None = "Ada", seats: int = 4
    ) -> str:
        ran.append((start.isoformat(), end.isoformat(), room, host, seats))
        return "booked"

    asked = call("meet", start="2031-05-01T12:00:00+05:45", end="2031-05-01T13:00:00")
    helix = await serve(Agent("a", model=ScriptedModel(asked, "Ok."), tools=[meet]))
    await pause(helix, "a", "Book it.", "s")
    page = await visit(helix, "/#/sessions/s")
    await button(page, "Edit arguments").click()
    form = page.locator(".request")
    await expect(form.get_by_label("Start")).to_have_value("2031-05-01T12:00")
    await expect(form.locator(".field small")).to_have_text(["In UTC+05:45", "With no time zone"])

    await form.get_by_label("Start").fill("2031-05-01T14:00")
    await form.get_by_label("End").fill("2031-05-01T15:00")
    for label in "Room", "Host", "Seats":
        await form.get_by_label(label).fill("")
    await button(form, "Approve").click()
    await expect(form.locator(".caption .fault:not(:empty)")).to_have_text("Enter a whole number.")
    await form.get_by_label("Seats").fill("2")
    await button(form, "Approve").click()

    await is_now(page, "done")
    await expect(form).to_contain_text("You approved it with these")
    await picture(page, "cards-edited")
    assert ran == [("2031-05-01T14:00:00+05:45", "2031-05-01T15:00:00", "", None, 2)]

    await page.reload()
    await expect(page.locator(".edited h4")).to_contain_text("changed the arguments of meet")
    await expect(page.locator(".edited pre")).to_contain_text('"seats": 2')
    await picture(page, "cards-edited-reloaded")


async def test_a_call_that_can_t_be_edited_offers_no_editor(serve, visit):
    helix = await serve(Agent("a", model=ScriptedModel()))
    coder = Coder(helix.store)
    await coder.start("Go.")
    await coder.reply(calling("c"))
    await coder.apply(suspend_program, coder.turn, {"c": Approval(schema={"const": {}})}, files(""))

    page = await visit(helix, "/#/sessions/s")

    await expect(button(page, "Approve")).to_be_visible()
    await expect(button(page, "Edit arguments")).to_have_count(0)


async def test_unused_edits_say_so_and_clearing_spares_a_late_answer_that_was_begun(
    serve, visit, clock
):
    helix = await serve(
        Agent("a", model=ScriptedModel(refunding), tools=[refund]),
        Agent("b", model=ScriptedModel(call("book", question="When?"), "Ok."), tools=[book]),
        Agent("c", model=ScriptedModel(call("ship", order="C-3"), "Ok."), tools=[ship]),
    )
    [pending], *_ = [await pause(helix, name, "Help", name) for name in "abc"]
    page = await visit(helix, "/#/inbox")
    edited, begun, untouched = (card(page, text) for text in ("receipt", "When?", "C-3"))
    await button(edited, "Edit arguments").click()
    await edited.get_by_label("Amount").fill("50")
    await begun.get_by_label("Name").fill("Ada")

    await helix.session("a").approve(pending.call_id, by="maya")
    await clock.advance(601)

    await expect(edited).to_contain_text("Approved by maya")
    await expect(edited).to_contain_text("It did not run with your edits")
    for each in begun, untouched:
        await expect(each).to_contain_text("Expired.")
    await button(page, "Clear finished").click()
    await expect(page.locator(".request")).to_have_count(1)
    await expect(begun.get_by_label("Name")).to_have_value("Ada")


def authenticate(request):
    name = request.headers.get("Authorization", "").removeprefix("Bearer ")
    return Principal(name, caller=Customer(name=name)) if name else None


def authorize(principal, action, session):
    if principal.id == "maya":
        return action in ("list", "list_all", "read", "approve", "deny")
    return action == "list" or (action == "read" and session.owner == principal.id)


async def test_on_postgres_two_owners_see_their_own_and_a_reviewer_decides(
    serve, visit, postgres_url
):
    billing = Agent("billing", model=ScriptedModel(refunding), tools=[refund], description="Pays.")
    delegating = ScriptedModel(call("subagent__billing", message="B-2"), "Done.")
    desk = Agent("desk", model=delegating, subagents=[billing], caller=Customer)
    helix = await serve(billing, desk, store=postgres_url)
    await pause(helix, "billing", "A-1", "lamp", owner="ada")
    await pause(helix, "desk", "My chair broke", "chair", owner="bob", caller=Customer(name="Bob"))

    async def sign_in(name):
        page = await visit(helix, "/#/inbox", authenticate=authenticate, authorize=authorize)
        await page.get_by_label("Token").fill(name)
        await page.keyboard.press("Enter")
        return page

    ada, bob, maya = [await sign_in(name) for name in ("ada", "bob", "maya")]
    for page, order in (ada, "A-1"), (bob, "B-2"):
        await expect(page.locator(".request")).to_contain_text([order])
        await expect(page.locator(".request")).to_contain_text("someone who may approve it")
        await expect(page.locator(".request").get_by_role("button")).to_have_count(0)
    bobs = card(maya, "B-2")
    for text in (
        "My chair broke",
        "Agent billing, a child of desk",
        "Owner bob",
        "name: Bob",
        "Asked",
    ):
        await expect(bobs).to_contain_text(text)

    await button(bobs, "Edit arguments").click()
    await bobs.get_by_label("Amount").fill("50")
    await bobs.get_by_label("Note").fill("Half of it.")
    await maya.reload()
    await expect(bobs.get_by_label("Amount")).to_have_value("50")
    await picture(maya, "cards-edit")
    await button(bobs, "Approve").click()
    await button(card(maya, "A-1"), "Deny").click()

    await expect(ada.locator(".request")).to_contain_text("Denied by maya")
    await expect(bob.locator(".request")).to_contain_text("Approved by maya")
    await expect(bob.locator(".request")).to_contain_text("Changed amount from 129 to 50.")
    await bob.get_by_role("main").get_by_role("link", name="My chair broke").click()
    await is_now(bob, "done")
    await button(bob, "Approvals").click()
    for text in "approved by maya", "amount from 129 to 50", "Half of it.", "In the child billing":
        await expect(bob.get_by_role("dialog")).to_contain_text(text)
    await picture(bob, "cards-trail")
    [child] = await helix.session("chair").children()
    results = [row.result.text for row in await helix.session(child.id).messages() if row.result]
    assert results == [f"B-2 50 {2**60 + 1}"]
