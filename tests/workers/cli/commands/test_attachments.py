"""`helix run --attach`, and the program in the docs."""

from tests.support.howtos import run_howto
from tests.support.samples import NOTES, PHOTO
from tests.support.wire import Call, Reply

APP = """
from helix_temporal import Attachment

@tool
def read() -> list[str | Attachment]:
    return ["word " * 100, Attachment(b"a,b", "text/csv", "a.csv")]

def names(request):
    return " ".join(file.name for m in request.messages for file in m.attachments)

agent = Agent("a", model=ScriptedModel(call("read"), names), tools=[read])
"""


async def test_attached_files_reach_the_model_and_are_named_in_the_transcript(project):
    project.write_app(APP)
    for file in (PHOTO, NOTES):
        (project.folder / file.name).write_bytes(file.data)

    ran = await project.helix(
        "run", "app.py", "--attach", "photo.png", "Look", "--attach", "notes.md"
    )

    assert (ran.status, ran.out) == (0, "photo.png notes.md a.csv\n")
    assert PHOTO.as_part().label in ran.err and "[a.csv: text/csv, 3 bytes]" in ran.err


def test_a_missing_file_is_named_before_anything_starts(in_process, tmp_path):
    status, out, err = in_process("run", "app.py", "Look", "--attach", str(tmp_path / "gone.png"))

    assert status != 0 and out == ""
    assert "gone.png" in err and "No such file" in err


async def test_the_how_to_runs(project, wire):
    (project.folder / "lunch.png").write_bytes(PHOTO.data)
    wire.script(Reply(Call("expense_policy")), "Yes.")

    printed = await run_howto("how-to/attachments.md", project.folder, project.env)

    assert printed.splitlines() == [
        "Yes.",
        f"user lunch.png image/png {len(PHOTO.data)}",
        "tool policy.txt text/plain 19",
    ]
    rows = wire.requests[-1].conversation
    assert [file for row in rows for file in row.files] == [("image/png", PHOTO.data)]
    assert "up to 20 EUR" in rows[-1].text
