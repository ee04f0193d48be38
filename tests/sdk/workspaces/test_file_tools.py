"""The ready-made tools for files."""

import pytest

from helix_temporal.workspaces import edit_file, list_files, read_file, search_files, write_file
from helix_temporal.workspaces.file_tools import MAX_OUTPUT
from tests.support.trees import picture, plant


def test_a_file_is_written_edited_and_read_with_its_line_ends(ctx):
    write_file(ctx, "src/a.txt", "one\r\ntwo\r\ntwo")
    edit_file(ctx, "src/a.txt", "one", "uno")
    edit_file(ctx, "./src/a.txt", "two", "dos", replace_all=True)

    assert read_file(ctx, "src/a.txt") == "uno\r\ndos\r\ndos"
    assert read_file(ctx, "src/a.txt", 2, 1) == "dos\r\n[There is more. Read on with start=3.]"


@pytest.mark.parametrize(("old", "problem"), [("b", "doesn't have"), ("a", "2 times")])
def test_an_edit_must_fit_exactly_one_place(ctx, old, problem):
    write_file(ctx, "file", "a a")

    with pytest.raises(ValueError, match=problem):
        edit_file(ctx, "file", old, "c")


def test_listing_and_searching_take_a_folder_and_a_glob(ctx):
    plant(ctx.workspace, {"a.py": "x = (1\n", "in/b.py": "\nX = (1\n", "c.bin": b"\0x = (1"})

    assert list_files(ctx).splitlines() == ["a.py", "c.bin", "in/", "in/b.py"]
    assert list_files(ctx, glob="**/*.py").splitlines() == ["a.py", "in/b.py"]
    assert search_files(ctx, "x = (") == "a.py:1:x = (1"
    assert search_files(ctx, "x = (", "in", ignore_case=True) == "in/b.py:2:X = (1"


@pytest.mark.parametrize(
    "path", ["../outside/file", "{outside}/file", "folder/file", "file", "dangling", "a/../file"]
)
def test_no_tool_leaves_the_folder(ctx, tmp_path, path):
    outside = plant(tmp_path / "outside", {"file": "private"})
    for name, target in {"folder": ".", "file": "file", "dangling": "new"}.items():
        (ctx.workspace / name).symlink_to(outside / target)
    before, path = picture(tmp_path), path.format(outside=outside)

    for attempt in (
        lambda: read_file(ctx, path),
        lambda: write_file(ctx, path, "x"),
        lambda: edit_file(ctx, path, "private", "x"),
        lambda: list_files(ctx, path),
        lambda: search_files(ctx, "private", path),
    ):
        with pytest.raises(ValueError, match=r"relative|link"):
            attempt()

    assert search_files(ctx, "private") == "[No line has that text.]"
    assert len(list_files(ctx).splitlines()) == 3
    assert picture(tmp_path) == before


def test_output_is_bounded_and_says_so(ctx):
    plant(ctx.workspace, {f"{n:0200d}": "" for n in range(200)})
    plant(ctx.workspace, {"wide": "x" * 1_000_000, "long": f"{'x' * 100}\n" * 1000})

    for output in (
        read_file(ctx, "wide"),
        read_file(ctx, "long"),
        list_files(ctx),
        search_files(ctx, "x"),
    ):
        assert len(output) < MAX_OUTPUT + 100
        assert "more" in output[-100:]


def test_an_error_names_the_path_as_the_model_gave_it(ctx):
    with pytest.raises(FileNotFoundError, match=r"^'a/b': No such file or directory\.$"):
        read_file(ctx, "a/b")
