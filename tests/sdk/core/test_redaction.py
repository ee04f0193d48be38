"""Passwords stay out of messages, and the rest stays in."""

import pytest

from helix_temporal.core.redaction import MAX_DETAIL_LENGTH, describe, redact
from tests.support.sample_secrets import SECRET_VARIABLES, SECRETS


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://me:{}@db:5432/app",
        "postgresql://me@server:{}@db/app",
        "redis://:{}@cache",
        "postgresql://db/app?password={}&sslmode=require",
        "host=db PASSWORD={} user=me",
        "https://api/v1?api_key={0} and redis://:{0}@cache",
    ],
)
@pytest.mark.parametrize("password", ["hunter2", "p@ss:w/rd#"])
def test_a_password_is_starred_out(template, password):
    assert redact(template.format(password)) == template.format("***")


@pytest.mark.parametrize("text", ["postgresql://me@db:5432/app", "http://host:80 for me@host"])
def test_text_without_a_password_is_left_alone(text):
    assert redact(text) == text


def test_an_exception_is_described_in_one_line():
    assert describe(OSError("no route\n to redis://:x@h")) == "OSError: no route to redis://:***@h"
    assert describe(TimeoutError()) == "TimeoutError"


def test_a_long_message_that_is_cut_inside_a_password_shows_none_of_it():
    url = "redis://:hunter2hunter2@cache"
    text = "x" * (MAX_DETAIL_LENGTH - 20) + f" {url}"

    assert "hunter" not in describe(OSError(text))


@pytest.mark.parametrize(("text", "shown"), SECRETS.items())
def test_every_kind_of_secret_is_starred_out(text, shown, monkeypatch):
    for name, value in SECRET_VARIABLES.items():
        monkeypatch.setenv(name, value)

    assert redact(text) == redact(shown) == shown


def test_a_short_secret_is_starred_out_only_as_a_whole_word():
    assert redact("postgresql wants postgres", ["postgres", " "]) == "postgresql wants ***"
