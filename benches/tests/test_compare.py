"""The comparison with Debezium excuses only what its rules state."""

import pytest

from compare import Comparison
from differences import RULES
from events import Event
from launcher.tools import SOURCES


def event(op, value):
    row = {"id": 1, "it": value}
    images = {"before": row, "after": None} if op == "d" else {"before": None, "after": row}
    return Event({"id": 1}, {"op": op, **images, "source": {"commit_lsn": "1"}}, 0, [])


def faults(definition, ours, theirs):
    comparison = Comparison(ask=None)
    comparison.table("t", {"id": "int", "it": definition}, ours, theirs)
    return comparison.faults


@pytest.mark.parametrize(
    ("definition", "ours", "explained", "bent"),
    [
        ("bit", True, True, 1),
        ("uniqueidentifier", "ab", "AB", "AC"),
        ("datetime", 3000, 3, 4),
        ("time(7)", "00:00:01.0000001", 1_000_000_100, 1_000_000_000),
        ("datetime2(7)", "1970-01-01T00:00:00.0000001", 100, None),
        (
            "datetimeoffset(1)",
            "2024-01-01T00:00:00.5+00:00",
            "2024-01-01T00:00:00.50Z",
            "2024-01-01T00:00:01.5Z",
        ),
        ("date", 0, 0, 10),
        ("int DEFAULT 5", None, 5, 6),
        ("nvarchar(max)", "text", "text", None),
    ],
)
def test_a_bent_value_is_a_fault(definition, ours, explained, bent):
    assert faults(definition, [event("c", ours)], [event("c", explained)]) == []
    [fault] = faults(definition, [event("c", ours)], [event("c", bent)])
    assert "after.it" in fault


def test_a_lost_repeated_or_reordered_event_is_a_fault():
    created, deleted, tombstone = event("c", 1), event("d", 1), Event({"id": 1}, {}, 0, [])
    assert faults("int", [created, deleted], [created, deleted, tombstone]) == []
    for ours in ([], [created], [created, created, deleted], [deleted, created]):
        assert faults("int", ours, [created, deleted, tombstone])


def test_the_docs_explain_every_rule():
    page = (SOURCES.parents[1] / "docs/reference/own-events-and-debezium.md").read_text()
    assert [rule for rule in RULES if f"| {rule} |" not in page] == []
