"""An agent lists its skills in its instructions, and reads them on demand."""

import os
import re

import pytest

from helix_temporal import Agent, HelixError, Setup
from helix_temporal.definitions.skills import PAGE, folders
from helix_temporal.testing import ScriptedModel, call
from helix_workers.cli.dev import is_in_a_skill
from helix_workers.testing import in_process
from helix_workers.versions import code_version, manifest_of
from tests.support.howtos import DOCS, run_howto
from tests.support.looking import results, turn
from tests.support.wire import Call, Reply

REFUNDS = "---\nname: refunds\ndescription: Decides on refunds.\n---\nWithin 30 days.\n"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(30)


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def agent_of(skills, *script, **options):
    return Agent("a", model=ScriptedModel(*script, "done"), skills=skills, **options)


async def read(agent):
    async with in_process([agent]) as helix:
        await turn(helix, agent)
        return await results(helix, "s")


def reading(*paths, **arguments):
    return [call("read_skill", name="refunds", path=path, **arguments) for path in paths]


async def test_the_model_is_told_of_each_skill_and_reads_one(tmp_path):
    tax = "---\nname: 1099\ndescription: >\n  Fills in\n  the form.\nlicense: MIT\n---\nSecret."
    files = {"refunds/SKILL.md": REFUNDS, "refunds/notes/damage.md": "Ask for a photo."}
    write(tmp_path, files | {"1099/SKILL.md": tax, "README.md": "", "drafts/a.md": ""})
    script = [call("read_skill", name="refunds"), *reading("./notes/damage.md", "notes/")]
    agent = agent_of(tmp_path, *script, instructions="Be kind.")

    assert [result.text for result in await read(agent)] == [
        "Within 30 days.\n\nThe skill's other files:\nnotes/damage.md",
        "Ask for a photo.",
        "notes/damage.md",
    ]
    first, *_, one, other = agent.model.requests[0].instructions.splitlines()
    assert first == "Be kind."
    assert [one, other] == ["- 1099: Fills in the form.", "- refunds: Decides on refunds."]
    assert "Within" not in agent.model.requests[0].instructions


async def test_the_tool_reads_only_the_skill_s_own_files(tmp_path):
    write(tmp_path, {"refunds/SKILL.md": REFUNDS, "refunds/.env": "KEY", "private.txt": "KEY"})
    paths = ["../private.txt", str(tmp_path / "private.txt"), ".env", "/", "missing.md"]
    agent = agent_of(tmp_path, reading(*paths), call("read_skill", name=".."))

    assert [(r.error_code, "KEY" in r.text) for r in await read(agent)] == [
        ("tool_error", False)
    ] * 6


async def test_long_files_come_in_pages_and_images_as_attachments(tmp_path):
    files = {"SKILL.md": REFUNDS, "long.txt": "x" * PAGE + "end", "a.png": PNG, "a.bin": b"\0\1"}
    skill = write(tmp_path / "refunds", files)
    script = [*reading("long.txt", "a.png", "a.bin"), *reading("long.txt", start=PAGE)]

    first, image, binary, rest = await read(agent_of(skill, script))

    assert first.text.endswith(f"x\n[There is more. Read on with start={PAGE}.]")
    assert rest.text == "end"
    assert [each.media_type for each in image.attachments] == ["image/png"]
    assert "not text" in binary.text


async def test_a_worker_serves_what_it_was_started_with(tmp_path):
    agent = agent_of(write(tmp_path, {"refunds/SKILL.md": REFUNDS}), *reading("SKILL.md"))
    write(tmp_path, {"refunds/SKILL.md": REFUNDS.replace("30", "60")})

    assert [result.text for result in await read(agent)] == ["Within 30 days."]


@pytest.mark.parametrize(("tools", "is_listed"), [([], False), (["read_skill"], True)])
async def test_a_step_without_the_tool_is_not_told_of_skills(tmp_path, tools, is_listed):
    write(tmp_path, {"refunds/SKILL.md": REFUNDS})
    agent = agent_of(tmp_path, prepare=lambda ctx: Setup(instructions="Hi.", tools=tools))

    await read(agent)

    assert ("refunds" in agent.model.requests[0].instructions) == is_listed


def test_an_edit_is_another_version_and_another_way_to_save_is_not(tmp_path):
    def agent(name, text=REFUNDS, **others):
        return agent_of(write(tmp_path / name / "refunds", {"SKILL.md": text, **others}))

    windows = REFUNDS.replace("\n", "\r\n")
    plain, edited = agent("plain"), agent("edited", REFUNDS.replace("30", "60"))
    same = [agent(code, windows.encode(code)) for code in ("utf-8-sig", "utf-16")]
    same.append(agent("litter", **{".DS_Store": "x", "__pycache__/a.pyc": "x"}))

    assert {code_version([each]) for each in same} == {code_version([plain])}
    assert len({code_version([each]) for each in (plain, edited, agent("more", notes="x"))}) == 3
    differing = manifest_of([plain]).parts.items() - manifest_of([edited]).parts.items()
    assert [part for part, _ in differing] == ["skill refunds of agent a"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Just text.", "must begin with front matter"),
        ("---\nname: refunds\n", "no line of --- to end"),
        ("---\n---\n", "has no name"),
        ("---\n- a\n---\n", "must have fields"),
        ("---\nname: refunds\n---\n", "has no description"),
        ("---\nname: refunds\ndescription: Use when: asked\n---\n", "line 3.*Put quotes"),
        ("---\nname: refunds\ndescription: [TODO]\n---\n", "not a list"),
        ("---\nname: refunds\ndescription: \x07\n---\n", "not valid YAML"),
        (REFUNDS.replace("Decides", "x" * 1024), "the most is 1,024"),
        (REFUNDS.replace("name: refunds", "name: Refunds"), "lower-case"),
        (REFUNDS.replace("name: refunds", "name: re--funds"), "single hyphens"),
        (REFUNDS.replace("name: refunds", "name: returns"), "its folder's name"),
        (REFUNDS.replace("Decides", "Décide").encode("cp1252"), "UTF-8"),
        (f"---\na: {'- ' * 10}\n---\n", "not valid YAML"),
        (f"---\n{'- ' * 5000}\n---\n", "nested too deeply"),
        (f"---\n{'#' * 20_000}\n---\n", "characters of front matter"),
    ],
    ids=lambda value: value[:25],
)
def test_a_malformed_skill_is_refused_with_its_file_and_the_cause(tmp_path, text, cause):
    write(tmp_path, {"refunds/SKILL.md": text})

    with pytest.raises(HelixError, match=f"refunds/SKILL.md .*{cause}") as refused:
        agent_of(tmp_path)
    assert refused.value.code == "validation_error"


def test_folders_that_can_t_be_skills_are_refused(tmp_path):
    one, other = (write(tmp_path / each, {"refunds/SKILL.md": REFUNDS}) for each in "ab")
    for skills, cause in [
        (tmp_path / "missing", "missing: No such file"),
        (one / "refunds/SKILL.md", "Not a directory"),
        (tmp_path, "has no SKILL.md"),
        (write(tmp_path / "c", {"refunds/skill.md": REFUNDS}), "must be named SKILL.md"),
        ([one, other], "the same name"),
        (7, "a folder or a list"),
        ("", "a folder or a list"),
    ]:
        with pytest.raises(HelixError, match=cause):
            agent_of(skills)


def test_a_link_is_followed_only_inside_the_skill(tmp_path):
    skill = write(tmp_path / "shared/v1", {"SKILL.md": REFUNDS})
    (tmp_path / "refunds").symlink_to(skill)
    (link := skill / "link").symlink_to("SKILL.md")
    assert agent_of(tmp_path).skillset.by_name["refunds"].files["link"] == REFUNDS

    for target, cause in [("..", "leaves the skill"), (".", "that it is in"), ("x", "No such")]:
        link.unlink()
        link.symlink_to(target)
        with pytest.raises(HelixError, match=cause):
            agent_of(tmp_path)
    link.unlink()
    os.mkfifo(link)
    with pytest.raises(HelixError, match="not a regular file"):
        agent_of(tmp_path)


def test_skills_past_the_limit_are_refused_unread(tmp_path):
    write(tmp_path, {"refunds/SKILL.md": REFUNDS, "refunds/huge": ""})
    os.truncate(tmp_path / "refunds/huge", 1000 * folders.MAX_BYTES)

    with pytest.raises(HelixError, match="huge") as refused:
        agent_of(tmp_path)
    assert refused.value.code == "validation_limit_exceeded"


def test_helix_dev_watches_a_skill_s_files(tmp_path):
    write(tmp_path, {"refunds/SKILL.md": REFUNDS})
    paths = ["refunds/notes/a.md", "deleted/SKILL.md", "notes.md", "refunds/.SKILL.md.swp"]

    assert [is_in_a_skill(tmp_path / path) for path in paths] == [True, True, False, False]


@pytest.mark.full
async def test_the_how_to_runs(wire, tmp_path, temporal_address):
    skill = re.search(r"```markdown\n(.*?)```", (DOCS / "how-to/skills.md").read_text(), re.DOTALL)[
        1
    ]
    write(tmp_path, {"skills/refunds/SKILL.md": skill})
    wire.script(Reply(Call("read_skill", {"name": "refunds"})), "You have 30 days.")

    printed = await run_howto("how-to/skills.md", tmp_path, {"HELIX_TEMPORAL": temporal_address})

    assert printed == "You have 30 days.\n"
    assert "Refund within 30 days." in wire.requests[-1].conversation[-1].text
