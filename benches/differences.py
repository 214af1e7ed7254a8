"""Every known way in which Debezium's events differ from Tailrace's.

docs/reference/own-events-and-debezium.md explains each under the same name.
A rule says exactly what Debezium writes
in place of Tailrace's value, so it excuses no other difference.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

EPOCH, SECOND = datetime(1970, 1, 1), timedelta(seconds=1)
# What a record gives for a field that it lacks.
ABSENT = object()
PLACEHOLDER = "__debezium_unavailable_value"
CLR = "hierarchyid|geography|geometry"


@dataclass(frozen=True)
class Cell:
    """One column of one row image, as each tool wrote it."""

    definition: str
    op: str
    image: str
    ours: Any
    theirs: Any
    # Tailrace's value in the after image.
    after: Any
    # Evaluates a T-SQL expression on the server.
    ask: Callable[[str], Any]

    @property
    def is_kept(self) -> bool:
        """The old value of a column that an update left alone."""
        return (self.op, self.image) == ("u", "before") and bool(self.ours == self.after)


def _nanoseconds(text: str) -> int:
    whole, fraction = text.split(".")
    moment = whole if "T" in whole else datetime.combine(EPOCH, time.fromisoformat(whole))
    seconds = (datetime.fromisoformat(str(moment)) - EPOCH) // SECOND
    return seconds * 10**9 + int(fraction) * 100


def _zoned(text: str) -> tuple[datetime, timedelta | None, str]:
    """The whole seconds, the offset, and the fraction's digits."""
    moment, fraction = datetime.fromisoformat(text), re.search(r"\.(\d+)", text)
    digits = fraction[1].rstrip("0") if fraction else ""
    return moment.replace(microsecond=0), moment.utcoffset(), digits


def _a_second_late(cell: Cell) -> bool:
    moment, offset, digits = _zoned(cell.ours)
    is_affected = moment < EPOCH.replace(tzinfo=UTC) and digits != ""
    return is_affected and _zoned(cell.theirs) == (moment + SECOND, offset, digits)


def _skipped_days(cell: Cell) -> bool:
    day = EPOCH.date() + timedelta(cell.ours)
    return date(1582, 10, 5) <= day <= date(1582, 10, 14) and cell.theirs == cell.ours + 10


def _same_clr_value(cell: Cell) -> bool:
    value = f"CAST(0x{cell.theirs.hex()} AS {cell.definition})"
    srid = "" if cell.definition == "hierarchyid" else f"SRID={cell.ask(f'{value}.STSrid')};"
    return bool(cell.ours == srid + cell.ask(f"{value}.ToString()"))


def _placeholder(cell: Cell) -> bool:
    is_placeholder = cell.theirs in (PLACEHOLDER, PLACEHOLDER.encode())
    return is_placeholder and cell.op == "u" and (cell.ours is None or cell.is_kept)


def _both(test: Callable[[Cell], bool]) -> Callable[[Cell], bool]:
    """For a rule about two spellings of one value."""
    return lambda it: not {it.ours, it.theirs} & {None, ABSENT} and test(it)


# Each rule's name, the column definitions that it is for, and its test.
VALUE_RULES: dict[str, tuple[str, Callable[[Cell], bool]]] = {
    "upper-case GUIDs": ("uniqueidentifier", _both(lambda it: it.theirs == it.ours.upper())),
    "milliseconds": (
        r"(time|datetime2)\([0-3]\)|(small)?datetime",
        _both(lambda it: it.theirs * 1000 == it.ours),
    ),
    "nanoseconds": (r"(time|datetime2)\(7\)", _both(lambda it: it.theirs == _nanoseconds(it.ours))),
    "nanoseconds out of range": (
        r"datetime2\(7\)",
        lambda it: it.theirs is None and abs(_nanoseconds(it.ours)) >= 2**63,
    ),
    "offset spelling": (
        r"datetimeoffset.*",
        _both(lambda it: _zoned(it.theirs) == _zoned(it.ours)),
    ),
    "a second late": (r"datetimeoffset.*", _both(_a_second_late)),
    "October 1582": ("date", _both(_skipped_days)),
    "CLR bytes": (CLR, _both(_same_clr_value)),
    "no sql_variant": ("sql_variant", lambda it: it.theirs is ABSENT),
    "computed columns": (
        "AS .*",
        lambda it: it.op != "r" and it.theirs is None and it.ours is not ABSENT,
    ),
    "default for NULL": (
        r".* DEFAULT \d+",
        lambda it: it.ours is None and it.definition.endswith(f" {it.theirs}"),
    ),
    "unchanged large values": (
        r".*\(max\)|geography|geometry",
        lambda it: it.theirs is None and it.is_kept,
    ),
    "placeholder": ("text|ntext|image|xml", _placeholder),
}

# The fields that only one tool writes.
ONLY_THEIRS = {
    *("transaction", "ts_us", "ts_ns"),
    *(f"source.{name}" for name in ("version", "connector", "name", "snapshot", "sequence")),
    *(f"source.{name}" for name in ("ts_us", "ts_ns", "change_lsn", "event_serial_no")),
}
ONLY_OURS = {"deleted", "source.stream", "source.seq", "source.epoch", "source.change_version"}

EVENT_RULES = (
    "tombstones",
    "delete and insert in place",
    "own fields",
    "headers",
    "partitions",
    "time of writing",
    "commit time",
    "snapshot position",
)
RULES = (*EVENT_RULES, *VALUE_RULES)


def explain(cell: Cell) -> str | None:
    for name, (definitions, applies) in VALUE_RULES.items():
        if re.fullmatch(definitions, cell.definition) and applies(cell):
            return name
    return None
