"""A state's patch gives back the very same state, and is about as large as the change."""

import jsonpatch
import pytest
from hypothesis import given, settings, strategies as st

from helix_temporal.core.serialization import to_json
from helix_temporal.core.transaction.commit import StateChange

# Few keys and values, so that two states have much in common.
KEYS = st.sampled_from(["a", "b", "", "-", "0", "~1/", "\ud800"])
SCALARS = st.sampled_from([None, 0, False, 0.0, -0.0, 1, True, "a", float("nan")])
VALUES = st.recursive(SCALARS, lambda v: st.lists(v) | st.dictionaries(KEYS, v), max_leaves=8)
STATES = st.dictionaries(KEYS, VALUES, max_size=4)
QUEUES = st.fixed_dictionaries({"a": st.lists(st.integers(0, 3), max_size=6)})


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.tuples(STATES, STATES) | st.tuples(QUEUES, QUEUES))
def test_a_patch_turns_the_old_state_into_exactly_the_new(states):
    old, new = states

    assert to_json(jsonpatch.apply_patch(old, StateChange.between(old, new).patch)) == to_json(new)


ITEMS = list(range(1000))


@pytest.mark.parametrize(
    ("new", "operations"),
    [
        ({"items": ITEMS}, 0),
        ({"items": [*ITEMS, "x"]}, 1),
        ({"items": ["x", *ITEMS]}, 1),
        ({"items": ITEMS[:500] + ITEMS[501:]}, 1),
        ({"items": [*ITEMS[1:], "x"]}, 2),
        ({"items": ITEMS, **dict.fromkeys("zyxwv")}, 5),
    ],
)
def test_a_small_change_is_a_small_patch(new, operations):
    patch = StateChange.between({"items": ITEMS}, new).patch

    assert len(patch) == operations
    assert len(to_json(patch)) < 250


def test_a_change_is_plain_json_that_shares_nothing_with_its_input():
    new = {1: ([],)}
    change = StateChange.between({}, new)

    new[1][0].append("later")

    assert change.value == {"1": [[]]}
    assert change.patch == [{"op": "add", "path": "/1", "value": [[]]}]
