"""A sequence of operations as text, one a line, and how a failing one is shrunk.

A line has a session, an operation, and the choices made in it, as in `a/0 call refund ask`. `a` and
`b` are a session and its branch, and `a/0` is the newest child of `a`. A choice that is left out is
the first of its options, so a script still plays with any of its lines or choices taken away.
"""

from contextlib import suppress
from functools import cache
from random import Random
from typing import NamedTuple

from hypothesis import HealthCheck, Phase, find, settings, strategies as st
from hypothesis.errors import NoSuchExample


class Line(NamedTuple):
    session: str
    operation: str
    choices: tuple = ()

    def __str__(self):
        return " ".join((self.session, self.operation, *self.choices))


def parse(text):
    lines = filter(None, map(str.split, text.splitlines()))
    return tuple(Line(session, name, tuple(choices)) for session, name, *choices in lines)


class RandomChoices:
    """Chooses at random, and notes it. An option that is given twice is twice as likely."""

    def __init__(self, random):
        self._random = random
        self.made = []

    def word(self, *options):
        if (chosen := self._random.choice(options)) != options[0]:
            self.made.append(chosen)
        return chosen

    def words(self, options):
        chosen = self._random.choices(options, k=self._random.choice((1, 2, 2, 3)))
        self.made += chosen
        return chosen

    def one_of(self, options):
        chosen = self._random.choice(options)
        self.made.append(str(list(dict.fromkeys(options)).index(chosen)))
        return chosen


class ScriptedChoices:
    """Makes the choices of a line again."""

    def __init__(self, choices):
        self.made = choices
        self._numbers = (int(choice) for choice in choices if choice.isdigit())

    def word(self, *options):
        return self.words(options)[0]

    def words(self, options):
        return [choice for choice in self.made if choice in options] or options[:1]

    def one_of(self, options):
        options = list(dict.fromkeys(options))
        return options[min(next(self._numbers, 0), len(options) - 1)]


KEPT = st.integers(0, 255).map(bool)
"""Nearly always true when it is drawn, so the whole script is soon tried. It shrinks to false."""

SHRINKING = settings(
    database=None,
    deadline=None,
    max_examples=50,
    phases=[Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)


def parts_of(items):
    """Any subsequence of what these strategies give. It is drawn by halves, and so shrinks."""
    if len(items) < 2:
        return st.tuples(*(st.tuples(KEPT, item) for item in items)).map(
            lambda drawn: tuple(item for is_kept, item in drawn if is_kept)
        )
    half = len(items) // 2
    return st.builds(tuple.__add__, parts_of(items[:half]), parts_of(items[half:]))


def shrink(script, fails):
    """A part of `script` that fails, and from which no line or choice can be taken away.

    `fails` plays a script. If that fails it gives the lines that it played, and otherwise `None`.
    """
    fails, longer = cache(fails), None
    with suppress(NoSuchExample):  # It depended on a race, which has gone the other way.
        while script != longer:
            lines = [
                st.builds(Line, st.just(session), st.just(name), parts_of([*map(st.just, choices)]))
                for session, name, choices in script
            ]
            found = find(parts_of(lines), fails, settings=SHRINKING, random=Random(0))
            script, longer = fails(found), script
    return script
