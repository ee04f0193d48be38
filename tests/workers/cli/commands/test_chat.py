"""`helix chat`."""

import signal
import termios

from tests.support.commands import terminal


async def test_each_piped_line_is_a_turn_and_the_end_says_how_to_continue(project):
    chat = await project.helix("chat", "app.py", stdin="\ufeffone\r\n\r\ntwo")
    session = chat.err.split()[-1]
    again = await project.helix("chat", "app.py", "--session", session, stdin="three\n")

    assert (chat.status, chat.out) == (0, "Heard: one\nHeard: one | two\n")
    assert chat.err.endswith(f"To continue, run the same command with --session {session}\n")
    assert again.out == "Heard: one | two | three\n"


async def test_a_failed_turn_is_reported_and_the_chat_goes_on_until_exit(project):
    project.env["HELIX_LIMITS__MESSAGE_BYTES"] = "1000"
    project.write_app("""
        from helix_temporal import ErrorCode
        from helix_temporal.core.errors import ProviderError

        def reply(request):
            if request.messages[-1].text == "bad":
                raise ProviderError("No.", ErrorCode.PROVIDER_REFUSAL)
            return "Yes."

        agent = Agent("a", model=ScriptedModel(reply))
    """)

    async with project.start("chat", "app.py") as chat:
        chat.type(f"bad\n{'long' * 1000}\ngood\n/exit\nunread\n")
        await chat.ends()

    assert (chat.status, chat.out) == (0, "Yes.\n")
    assert "error: No. (provider_refusal)" in chat.err
    assert "(validation_limit_exceeded)" in chat.err


async def test_ctrl_c_ends_a_chat_whose_input_is_still_open(project):
    async with project.start("chat", "app.py", "--session", "s") as chat:
        chat.type("one\n")
        await chat.prints("Heard: one\n")
        chat.type("/help\n")
        await chat.prints("/undo", on="err")
        chat.process.send_signal(signal.SIGINT)
        await chat.ends()

    assert chat.status == 130
    assert chat.err.endswith("--session s\n")


async def test_a_terminal_gets_a_prompt_and_is_left_as_it_was_found(project):
    with terminal() as screen:
        modes = termios.tcgetattr(screen.tty)
        async with project.start("chat", "app.py", **screen.streams) as chat:
            await screen.shows("> ")
            screen.type("hello\r")
            await screen.shows("Heard: hello")
            await screen.shows("> ")
            chat.process.send_signal(signal.SIGINT)
            await chat.ends()

        assert chat.status == 130
        assert termios.tcgetattr(screen.tty) == modes


async def test_ctrl_c_interrupts_a_turn_and_the_chat_goes_on(project):
    project.write_app("""
        @tool(approval=True)
        async def wait() -> str:
            await gate()

        async def reply(request):
            if request.messages[-1].text == "think":
                await gate()
            return call("wait") if request.messages[-1].text == "act" else echo(request)

        agent = Agent("a", model=ScriptedModel(reply), tools=[wait])
    """)

    async with project.start("chat", "app.py", "--session", "s") as chat:
        chat.type("think\n")
        await chat.prints("session s", on="err")
        chat.process.send_signal(signal.SIGINT)
        chat.type("act\ny\n")
        await chat.prints("-> wait", on="err")
        chat.process.send_signal(signal.SIGINT)
        chat.type("again\n/exit\n")
        await chat.ends()

    assert (chat.status, chat.out) == (0, "Heard: think | act | again\n")
    assert chat.err.count("The turn is interrupted.") == 2
    assert "(run_stopped)" in chat.err


async def test_undo_edit_and_retry_go_back_and_a_mistyped_command_is_not_sent(project):
    project.write_app("""
        from helix_temporal import ErrorCode
        from helix_temporal.core.errors import ProviderError

        failures = [ProviderError("No.", ErrorCode.PROVIDER_REFUSAL)]

        def reply(request):
            if request.messages[-1].text == "flaky" and failures:
                raise failures.pop()
            return call("ask") if request.messages[-1].text == "ask me" else echo(request)

        @tool(client=True)
        def ask() -> str: ...

        agent = Agent("a", model=ScriptedModel(reply), tools=[ask])
    """)
    heard_after = [
        ("/undo", None),
        ("one", "one"),
        ("two", "one | two"),
        ("/edit deux", "one | deux"),
        ("/undo", None),
        ("flaky", None),
        ("/retry", "one | flaky"),
        ("/retry", "one | flaky"),
        ("/edit 3 apples", None),
        ("/edit", None),
        ("/edit 1 3 apples", "3 apples"),
        ("ask me", None),
        ("/undo", None),
        ("/udno", None),
        ("/help", None),
        ("/etc/hosts", "3 apples | /etc/hosts"),
    ]

    chat = await project.helix("chat", "app.py", stdin="\n".join(line for line, _ in heard_after))

    assert chat.out.splitlines() == [f"Heard: {heard}" for _, heard in heard_after if heard]
    for words in (
        "There is no message of yours",
        'Took back "deux".\nTo undo that: helix sessions rewind s_',
        "there is no number 3",
        "  1  one\n  2  flaky\n",
        'Took back "ask me".',
        "That is not a command.",
        "/edit [N] TEXT",
    ):
        assert words in chat.err


async def test_retry_sends_the_attachments_of_the_last_message_again(project, tmp_path):
    project.write_app("""
        def reply(request):
            return f"{request.messages[-1].text} {request.messages[-1].attachments[0].data}"

        agent = Agent("a", model=ScriptedModel(reply))
    """)
    (note := tmp_path / "note.txt").write_text("hello")

    first = await project.helix("run", "app.py", "Read", "--attach", str(note), "--session", "s")
    again = await project.helix("chat", "app.py", "--session", "s", stdin="/retry\n")

    assert first.out == again.out == "Read b'hello'\n"
