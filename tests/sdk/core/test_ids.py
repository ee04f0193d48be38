"""Derived ids: stable, distinct and short enough."""

from datetime import UTC, datetime

import pytest
from hypothesis import example, given, settings, strategies as st

from helix_temporal.core import ids
from helix_temporal.core.errors import HelixError
from helix_temporal.core.serialization import replace
from helix_temporal.core.session.records import Log, SessionRecord

NOW = datetime(2030, 1, 1, tzinfo=UTC)
SESSION = SessionRecord(
    id="s1",
    incarnation="0123456789ab",
    app="app",
    agent="billing",
    created_at=NOW,
    updated_at=NOW,
    lengths={Log.CHECKPOINTS: 2},
)


def test_a_workflow_id_names_agent_session_incarnation_and_the_version_taken_over():
    assert ids.workflow_id(SESSION, "turn") == "agent__billing__s1__0123456789ab__turn-1"
    assert ids.workflow_id(replace(SESSION, version=4), "retry").endswith("__retry-5")


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.integers(0, 0x10FFFF).map(chr), min_size=1))
@example("a" * 200)
@example("a\x00\ud800" * 60)
def test_any_names_give_a_printable_workflow_id_within_255_bytes(name):
    workflow_id = ids.workflow_id(replace(SESSION, id=name, agent=name, version=2**63), "resume")

    assert workflow_id.isascii() and workflow_id.isprintable()
    assert len(workflow_id) <= 255


def test_names_that_are_shortened_or_cleaned_stay_distinct():
    names = ["a b", "a/b", "a-b", "a-b\n", "界", "世", "x" * 99 + "1", "x" * 99 + "2"]
    names.append(ids.slug("a b", 64))

    assert len({ids.slug(name, 64) for name in names}) == len(names)


def test_a_checkpoint_id_leads_back_to_its_position():
    assert ids.checkpoint_position(SESSION, ids.checkpoint_id(SESSION, 1)) == 1


@pytest.mark.parametrize(
    ("checkpoint", "code"),
    [
        ("cp_ffffffffffff_0", "state_checkpoint_foreign"),
        ("cp_0123456789ab_2", "state_checkpoint_not_found"),
        ("cp_0123456789ab_01", "state_checkpoint_not_found"),
        ("cp_0123456789ab_" + "9" * 50, "state_checkpoint_not_found"),
        ("\ud800", "state_checkpoint_not_found"),
        (None, "state_checkpoint_not_found"),
    ],
)
def test_any_other_checkpoint_id_is_refused_for_good(checkpoint, code):
    with pytest.raises(HelixError) as caught:
        ids.checkpoint_position(SESSION, checkpoint)

    assert (caught.value.code, caught.value.retryable) == (code, False)
