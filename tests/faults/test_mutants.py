"""The mutants still fit the source."""

import pytest

from tests.faults.mutants import MUTANTS, ROOT


@pytest.mark.parametrize("name", MUTANTS)
def test_a_mutant_changes_exactly_one_place(name):
    mutant = MUTANTS[name]

    assert (ROOT / mutant.file).read_text().count(mutant.old) == 1
