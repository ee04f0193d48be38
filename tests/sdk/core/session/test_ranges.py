"""Spans behave as the list of positions that they stand for."""

from functools import reduce

from hypothesis import given, settings, strategies as st

from helix_temporal.core.session import ranges

quick = settings(derandomize=True, deadline=None, database=None)
POSITIONS = st.sets(st.integers(0, 20)).map(sorted)
INDEX = st.integers(0, 25)


@quick
@given(POSITIONS)
def test_spans_hold_exactly_what_was_added(positions):
    held = reduce(ranges.add, positions, ())

    assert list(ranges.positions(held)) == positions
    assert ranges.count(held) == len(positions)
    assert [n for n in range(-1, 22) if ranges.covers(held, n)] == positions


@quick
@given(POSITIONS, INDEX, st.none() | INDEX)
def test_a_cut_equals_the_spans_of_the_slice(positions, first, last):
    cut = ranges.cut(reduce(ranges.add, positions, ()), first, last)

    assert cut == reduce(ranges.add, positions[first:last], ())


def test_only_a_gap_starts_a_new_range():
    assert reduce(ranges.add, [*range(1000), 2000], ()) == ((0, 1000), (2000, 2001))
