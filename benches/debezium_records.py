"""Reads topics in Debezium's format, and compares two sets of them record by record."""

import base64
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from confluent_kafka import Message

import differences
import events
from topics import Topics

# The table of differences in docs/reference/debezium.md has a row for each.
RULES = (
    "times",
    "snapshot marks",
    "run id",
    "rows with no key",
    "order of tables",
    "float digits",
    "lost values",
    "unchanged large values",
)
TIMES = {"ts_ms", "ts_us", "ts_ns", "__ts_ms", "__source_ts_ms"}


class Record(NamedTuple):
    partition: int | None
    # The bytes of the key, without the topic prefix.
    key: bytes | None
    schema: str | None
    payload: Any
    headers: list[tuple[str, Any]]


def _neutral(run: Topics, data: bytes) -> bytes:
    return data.replace(run.prefix.encode(), b"PREFIX")


def _split(run: Topics, data: bytes | None) -> tuple[str | None, Any]:
    """The schema's text, and the payload. Numbers in JSON keep their spelling."""
    if data is None:
        return None, None
    if data[0] == 0:
        schema = events.schema_text(int.from_bytes(data[1:5]))
        return schema.replace(run.prefix, "PREFIX"), events.decode(data)
    text = data.decode()
    payload = json.loads(text, parse_float=lambda digits: f"float {digits}")
    if text.startswith('{"schema":'):
        return text[: text.rindex(',"payload":')].replace(run.prefix, "PREFIX"), payload["payload"]
    return "none", payload


def record(run: Topics, message: Message) -> Record:
    key = message.key()
    if key and key[0] == 0:
        key = str(_split(run, key)[0]).encode() + key[5:]
    headers = [(name, it and _neutral(run, bytes(it))) for name, it in events.headers(message)]
    schema, payload = _split(run, message.value())
    return Record(message.partition(), key and _neutral(run, key), schema, payload, headers)


def read(run: Topics, table: str) -> list[Record]:
    return [record(run, message) for message in run.read(table)]


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, f"{path}.{name}" if path else name)
    else:
        yield path, value


class Comparison:
    """`ours` has records of the connector and then of Tailrace. `theirs` has only a connector's."""

    def __init__(self, ours: Topics, theirs: Topics) -> None:
        self.ours, self.theirs = ours, theirs
        self.pairs = 0
        self.explained: Counter[str] = Counter()
        self.faults: list[str] = []

    def topic(self, table: str, columns: Mapping[str, str]) -> None:
        """Order is promised within a key, so that is where records are paired."""
        ours, theirs = _by_key(read(self.ours, table)), _by_key(read(self.theirs, table))
        if None in theirs:
            self.explained["rows with no key"] += 1
        for key in ours.keys() | theirs.keys():
            where = f"{table} {key and key[-60:]!r}"
            if len(ours[key]) != len(theirs[key]):
                self.faults.append(f"{where}: {len(ours[key])} records, not {len(theirs[key])}")
                continue
            for one, other in zip(ours[key], theirs[key], strict=True):
                self.pair(where, columns, one, other)

    def in_order(self, table: str, order: Callable[[Record], str]) -> None:
        ours, theirs = (sorted(read(run, table), key=order) for run in (self.ours, self.theirs))
        for one, other in zip(ours, theirs, strict=True):
            self.pair(f"{table} {order(one)}", {}, one, other)

    def pair(self, where: str, columns: Mapping[str, str], ours: Record, theirs: Record) -> None:
        self.pairs += 1
        if ours.schema != theirs.schema:
            self.faults.append(f"{where}: the schema is\n{ours.schema}\nand not\n{theirs.schema}")
        if sorted(name for name, _ in ours.headers) != sorted(name for name, _ in theirs.headers):
            self.faults.append(f"{where}: the headers are {ours.headers}, not {theirs.headers}")
        mine = dict(_leaves(ours.payload)) | dict(ours.headers)
        other = dict(_leaves(theirs.payload)) | dict(theirs.headers)
        if list(dict(_leaves(ours.payload))) != list(dict(_leaves(theirs.payload))):
            self.faults.append(f"{where}: the fields are {list(mine)}, not {list(other)}")
            return
        for field, value in mine.items():
            expected = other.get(field)
            if (value, expected) == (self.ours.prefix, self.theirs.prefix) or value == expected:
                continue
            if rule := _rule(field, columns, mine, expected):
                self.explained[rule] += 1
            else:
                self.faults.append(f"{where} {field}: {value!r:.80}, not {expected!r:.80}")


def _rule(field: str, columns: Mapping[str, str], ours: Mapping[str, Any], theirs: Any) -> str:
    name, value = field.rpartition(".")[2], ours[field]
    kind = columns.get(name, "")
    placeholder = differences.PLACEHOLDER.encode()
    placeholders = (
        placeholder,
        placeholder.decode(),
        placeholder.hex(),
        base64.b64encode(placeholder).decode(),
    )
    if name in TIMES:
        # A change's two times are those of its transaction's beginning and end.
        is_change = field.startswith("source.") and ours["source.snapshot"] == "false"
        units_a_second = {"us": 10**6, "ns": 10**9}.get(name[-2:], 10**3)
        return "times" if abs(value - theirs) < (1 if is_change else 600) * units_a_second else ""
    if (value, theirs) == ("float 1.1754944E-38", "float 1.17549435E-38"):
        return "float digits"
    if name == "runId":
        return "run id"
    if name in ("snapshot", "commit_lsn") and ours.get("source.snapshot") == "true":
        return "snapshot marks"
    if name == "data_collections" and sorted(map(str, value)) == sorted(map(str, theirs)):
        return "order of tables"
    is_large = "max" in kind or kind in ("text", "ntext", "image", "xml", "geography", "geometry")
    if is_large and (theirs in placeholders or (theirs is None and field.startswith("before."))):
        return "unchanged large values"
    if (kind.startswith("AS ") and theirs is None) or ("DEFAULT" in kind and value is None):
        return "lost values"
    return "lost values" if _is_bent_time(kind, value, theirs) else ""


def _is_bent_time(kind: str, ours: Any, theirs: Any) -> bool:
    """The connector moves days of October 1582, and adds a second to some times before 1970."""
    if kind == "date":
        return (ours, theirs) in ((-141432, -141422), ("1582-10-10Z", "1582-10-20Z"))
    moved = ("1900-01-01T00:00:00.5-14:00", "1900-01-01T00:00:01.5-14:00")
    return kind.startswith("datetimeoffset") and (ours, theirs) == moved


def _by_key(topic: Iterable[Record]) -> defaultdict[bytes | None, list[Record]]:
    keyed: defaultdict[bytes | None, list[Record]] = defaultdict(list)
    for each in topic:
        keyed[each.key].append(each)
    if None in keyed:
        # With no key the connector uses every partition, so only the contents give an order.
        keyed[None].sort(key=_contents)
    return keyed


def _contents(record: Record) -> str:
    leaves = _leaves(record.payload)
    return str([it for it in leaves if it[0].rpartition(".")[2] in ("id", "note", "op", "__op")])
