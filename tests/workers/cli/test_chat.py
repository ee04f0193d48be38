"""`helix chat`."""

import signal
import termios

from tests.workers.cli.command import terminal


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
