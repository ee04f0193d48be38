"""Usage and cost at the command line."""

import json

from helix_temporal import Usage
from helix_workers import Timing
from helix_workers.cli.output.costs import cost_of
from helix_workers.sync import local
from tests.support.apps.priced import root


def test_usage_list_and_show_give_the_cost_and_say_what_is_unknown(sessions):
    with local([root], timing=Timing(grace=0)) as helix:
        for message in ("first", "second"):
            helix.execute(root, message, session_id="s").result()
        report = helix.session("s").usage()

    status, table, notes = sessions("usage", "s")

    costs = [line.rpartition("  ")[2] for line in table.splitlines()]
    assert (status, notes) == (0, "No price is known for 1 request.\n")
    assert costs[:3] == ["COST", "$0.7700 + unknown", "$0.7500"]
    assert costs[3:7] == ["$0.5200 + unknown", "$0.2500", "$0.2500", "$0.0200 + unknown"]
    assert costs[-1] == "unknown"
    assert report.model_validate(json.loads(sessions("usage", "s", "--json")[1])) == report
    assert "earlier runs: 1" in sessions("usage", "s", "--last", "1")[1]
    assert "$0.7700 + unknown" in sessions("list")[1]
    assert "6 requests, 90 tokens, cost $0.7700 + unknown" in sessions("show", "s")[1]
    assert sessions("usage", "absent")[2].endswith("(state_session_not_found)\n")


def test_only_what_was_free_is_shown_as_nothing():
    costs = [cost_of(Usage(cost=cost)) for cost in (0, 0.00001, 0.03124, 1234.5)]

    assert costs == ["$0.00", "<$0.0001", "$0.0312", "$1,234.50"]
    assert cost_of(Usage(requests=1, unpriced_requests=1)) == "unknown"
