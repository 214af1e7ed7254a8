"""Schemas, subjects and compatibility levels, kept in a journal that survives a restart."""

import json
import warnings
from pathlib import Path

import avro.errors
import avro.schema
from avro.compatibility import ReaderWriterCompatibilityChecker

from json_server import Json

LEVELS = {"NONE"} | {
    direction + reach
    for direction in ("BACKWARD", "FORWARD", "FULL")
    for reach in ("", "_TRANSITIVE")
}

# Logical types that this library does not know play no part in schema resolution.
warnings.simplefilter("ignore", avro.errors.IgnoredLogicalType)


class RegistryError(Exception):
    """The first three digits of Confluent's error codes are the HTTP status."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.status = int(str(code)[:3])


class Registry:
    def __init__(self, journal: Path) -> None:
        self.subjects: dict[str, list[int]] = {}
        # The key None holds the global level.
        self.levels: dict[str | None, str] = {None: "BACKWARD"}
        self._schemas: list[str] = []
        self._ids: dict[str, int] = {}
        self._journal = journal
        if journal.exists():
            for line in journal.read_text().splitlines():
                self._apply(json.loads(line))

    def schema(self, schema_id: int) -> str:
        if not 1 <= schema_id <= len(self._schemas):
            raise RegistryError(40403, f"Schema {schema_id} not found")
        return self._schemas[schema_id - 1]

    def versions(self, subject: str) -> list[int]:
        """The schema id of each version, oldest first."""
        if subject not in self.subjects:
            raise RegistryError(40401, f"Subject '{subject}' not found.")
        return self.subjects[subject]

    def find_version(self, subject: str, schema: str) -> int:
        versions = self.versions(subject)
        schema_id = self._ids.get(_identity(schema))
        if schema_id is None or schema_id not in versions:
            raise RegistryError(40403, "Schema not found")
        return versions.index(schema_id) + 1

    def register(self, subject: str, schema: str) -> int:
        identity = _identity(schema)
        if self._ids.get(identity) not in self.subjects.get(subject, []):
            if conflicts := self.conflicts(subject, schema):
                raise RegistryError(
                    409,
                    "Schema being registered is incompatible with an earlier schema for subject "
                    f'"{subject}", details: {conflicts}',
                )
            self._record({"subject": subject, "schema": schema})
        return self._ids[identity]

    def level(self, subject: str | None) -> str:
        return self.levels.get(subject, self.levels[None])

    def set_level(self, subject: str | None, level: str) -> None:
        if level not in LEVELS:
            raise RegistryError(42203, f"Invalid compatibility level. Valid: {sorted(LEVELS)}")
        self._record({"subject": subject, "level": level})

    def conflicts(self, subject: str, schema: str, version: int | None = None) -> list[str]:
        """Why `schema` may not follow one version, or those that the subject's level names."""
        level = self.level(subject)
        earlier = self.subjects.get(subject, [])
        if version:
            earlier = [earlier[version - 1]]
        elif not level.endswith("_TRANSITIVE"):
            earlier = earlier[-1:]
        new = _parse(schema)
        conflicts = []
        for old in (_parse(self.schema(schema_id)) for schema_id in earlier):
            if level.startswith(("BACKWARD", "FULL")):
                conflicts += _read_failures(reader=new, writer=old)
            if level.startswith(("FORWARD", "FULL")):
                conflicts += _read_failures(reader=old, writer=new)
        return conflicts

    def _record(self, change: Json) -> None:
        with self._journal.open("a") as journal:
            journal.write(json.dumps(change) + "\n")
        self._apply(change)

    def _apply(self, change: Json) -> None:
        if "level" in change:
            self.levels[change["subject"]] = change["level"]
            return
        identity = _identity(change["schema"])
        if identity not in self._ids:
            self._schemas.append(change["schema"])
            self._ids[identity] = len(self._schemas)
        self.subjects.setdefault(change["subject"], []).append(self._ids[identity])


def _identity(schema: str) -> str:
    """Not Avro's canonical form, which drops properties and logical types."""
    try:
        return json.dumps(json.loads(schema), sort_keys=True)
    except ValueError as error:
        raise RegistryError(42201, f"Invalid schema: {error}") from error


def _parse(schema: str) -> avro.schema.Schema:
    try:
        return avro.schema.parse(schema)
    except avro.errors.AvroException as error:
        raise RegistryError(42201, f"Invalid schema: {error}") from error


def _read_failures(reader: avro.schema.Schema, writer: avro.schema.Schema) -> list[str]:
    checker = ReaderWriterCompatibilityChecker()  # type: ignore[no-untyped-call]
    result = checker.get_compatibility(reader, writer)
    kinds = [kind.name for kind in result.incompatibilities]
    return [f"{', '.join(kinds)}: {'; '.join(sorted(result.messages))}"] if kinds else []
