"""What people hand to the command reads alike with a BOM, in UTF-16, and with CRLF."""

import codecs
import json
import os
from contextlib import contextmanager
from itertools import accumulate
from types import SimpleNamespace

import pytest
import trustme

from helix_temporal.config.temporal_profile import temporal_config
from helix_temporal.config.text_files import text_chunks
from helix_temporal.workspaces.file_tools import edit_file, read_file, search_files
from helix_workers.cli.interactive import stdin
from helix_workers.cli.load_app import load_agent
from tests.support.tls import tls_front

FORMS = {
    "crlf": (b"", "utf-8"),
    "utf-8-bom": (codecs.BOM_UTF8, "utf-8"),
    "utf-16-le": (codecs.BOM_UTF16_LE, "utf-16-le"),
    "utf-16-be": (codecs.BOM_UTF16_BE, "utf-16-be"),
}
in_each_form = pytest.mark.parametrize("form", FORMS)
APP = '''\
from helix_temporal import Agent
agent = Agent("a", model="openai-chat:x", instructions="""café
au lait""")
'''


def saved(text, form):
    mark, encoding = FORMS[form]
    return mark + text.replace("\n", "\r\n").encode(encoding)


@contextmanager
def piped(data):
    kept, (reading, writing) = os.dup(0), os.pipe()
    os.write(writing, data)
    os.dup2(reading, 0)
    os.close(reading)
    os.close(writing)
    try:
        yield
    finally:
        os.dup2(kept, 0)
        os.close(kept)


@in_each_form
async def test_stdin_reads_alike_whole_and_by_line_up_to_the_limit(form, monkeypatch):
    monkeypatch.setenv("HELIX_LIMITS__MESSAGE_BYTES", "12")

    with piped(saved("café\nau lait\n", form)):
        assert stdin.read_all() == "café\nau lait"
    with piped(saved("y\ntwelve bytes\n", form)), stdin.read_lines("") as lines:
        assert [await lines.read(), await lines.read()] == ["y", "twelve bytes"]


@in_each_form
def test_temporal_s_usual_file_reads_alike(form, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("TEMPORAL_PROFILE", "shop")
    for folder in ".config/temporalio", "Library/Application Support/temporalio":
        (tmp_path / folder).mkdir(parents=True)
        text = '[profile.shop]\nnamespace = "café"\n'
        (tmp_path / folder / "temporal.toml").write_bytes(saved(text, form))

    assert temporal_config() == {"namespace": "café"}


async def test_a_profile_its_certificates_and_an_env_file_from_windows_connect(
    tmp_path, temporal_address, bare_project
):
    authority = trustme.CA()
    identity = authority.issue_cert("worker.test")
    pems = {
        "server_ca_cert": authority.cert_pem,
        "client_cert": identity.cert_chain_pems[0],
        "client_key": identity.private_key_pem,
    }
    async with tls_front(temporal_address, authority, mutual=True) as front:
        profile = f'[profile.default]\naddress = "{front.address}"\n[profile.default.tls]\n'
        for (name, pem), form in zip(pems.items(), list(FORMS)[1:], strict=True):
            (tmp_path / name).write_bytes(saved(pem.bytes().decode(), form))
            profile += f'{name}_path = "{tmp_path / name}"\n'
        (tmp_path / "profile").write_bytes(saved(profile, "utf-16-le"))
        bare_project.env |= {"TEMPORAL_CONFIG_FILE": "profile\r", "HELIX_STORE": "memory\r"}

        doctor = await bare_project.helix("doctor", "--json")

    assert (doctor.status, json.loads(doctor.out)["ok"]) == (0, True), doctor
    assert front.requests


@pytest.mark.parametrize("form", ["crlf", "utf-8-bom"])
def test_an_app_reads_alike(form, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (app := tmp_path / f"saved_{form}.py").write_bytes(saved(APP, form))

    assert load_agent(str(app)).instructions == "café\nau lait"


def test_an_app_in_utf_16_is_refused_with_the_remedy(tmp_path, in_process):
    (app := tmp_path / "wide.py").write_bytes(saved(APP, "utf-16-le"))

    status, _, err = in_process("worker", str(app))

    assert status == 1
    assert err.endswith("Save it as UTF-8. (validation_error)\n")


@pytest.mark.parametrize(
    ("writes", "line"),
    [
        ([b"y\n"], "y\n"),
        ([b"\n"], "\n"),
        ([bytes([byte]) for byte in saved("é\n", "utf-16-le")], "é\n"),
        ([bytes([byte]) for byte in saved("é\n", "utf-8-bom")], "é\n"),
    ],
)
def test_a_line_is_read_without_waiting_for_more(writes, line):
    pipe = SimpleNamespace(read=lambda size: writes.pop(0))  # One more read would raise.

    assert line in accumulate(text_chunks(pipe))


async def test_a_long_line_and_a_last_one_with_no_end_are_read_whole():
    long = "é" * 10_000
    with piped(f"{long}\n\nlast".encode()), stdin.read_lines("") as lines:
        assert [await lines.read() for _ in range(3)] == [long, "", "last"]


@in_each_form
def test_the_file_tools_read_search_and_edit_a_file_in_its_own_encoding(form, tmp_path):
    (file := tmp_path / "menu").write_bytes(saved("tea\ncafé\n", form))
    ctx = SimpleNamespace(workspace=tmp_path)

    assert read_file(ctx, "menu", start=2) == "café\r\n"
    assert search_files(ctx, "café") == "menu:2:café"
    edit_file(ctx, "menu", "café", "thé")
    assert file.read_bytes() == saved("tea\nthé\n", form)
