"""Named internal stages: each is a directory."""

import re
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

from fakesnow.transforms.options import parse_options
from sqlglot import Expr, exp, parse_one
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from emulator import errors
from emulator.catalog import Name
from emulator.namespaces import dropped, keeps_existing, kept
from emulator.results import Rows
from emulator.session import Session
from json_server import Json

_LOCATION = re.compile(r'@((?:"[^"]*"|[^/"])+)/?(.*)')


@dataclass(frozen=True)
class Location:
    """A stage, and a path inside it."""

    name: Name
    directory: Path
    prefix: str

    @staticmethod
    def parse(session: Session, text: str) -> "Location":
        if text.startswith("'"):
            text = parse_one(text, read="snowflake").name
        if not (parts := _LOCATION.fullmatch(text)):
            raise errors.unsupported(f"the location {text}")
        reference = normalize_identifiers(exp.to_table(parts[1], dialect="snowflake"), "snowflake")
        name = session.qualify(reference)
        if not (directory := _find(session, name)):
            raise errors.missing("Stage", name)
        return Location(name, directory, parts[2])

    def file(self, name: str) -> Path:
        path = (self.directory / self.prefix / name).resolve()
        if not path.is_relative_to(self.directory.resolve()):
            raise errors.unsupported(f"the file name {name}")
        return path

    def files(self) -> list[Path]:
        return sorted(
            path
            for path in self.directory.rglob("*")
            if path.is_file() and str(path.relative_to(self.directory)).startswith(self.prefix)
        )

    def label(self, file: Path) -> str:
        return f"{self.name.name.lower()}/{file.relative_to(self.directory)}"


@dataclass(frozen=True)
class Upload:
    """The reply to PUT. Of Snowflake's storage kinds only GCS takes a plain presigned URL."""

    source: str
    stage: Name
    ticket: str
    compress: bool

    def encode(self, base_url: str) -> Json:
        return {
            "command": "UPLOAD",
            "src_locations": [self.source],
            "parallel": 4,
            "threshold": 200 << 20,
            "autoCompress": self.compress,
            "sourceCompression": "auto_detect",
            "overwrite": False,
            "encryptionMaterial": None,
            "stageInfo": {
                "locationType": "GCS",
                "location": f"{self.stage}/",
                "creds": {},
                "isClientSideEncrypted": False,
                "presignedUrl": f"{base_url}/uploads/{self.ticket}",
            },
        }


def create(session: Session, statement: Expr) -> Rows:
    name = session.qualify(statement.this)
    schema = session.schema_of(name)
    with session.defining(session.account.database(name.database)):
        if _find(session, name):
            if keeps_existing(statement, name):
                return kept(name.name)
            _delete(session, name)
        directory = session.account.directory.resolve() / "stages" / uuid.uuid4().hex
        directory.mkdir(parents=True)
        if statement.find(exp.TemporaryProperty):
            session.temporary_stages[name] = directory
        else:
            schema.stages[name.name] = directory
    return Rows.status(f"Stage area {name.name} successfully created.")


def drop(session: Session, statement: Expr) -> Rows:
    name = session.qualify(statement.args["tables"][0])
    with session.defining(session.account.database(name.database)):
        if existed := bool(_find(session, name)):
            _delete(session, name)
    return dropped(statement, "Stage", name, existed=existed)


def put(session: Session, statement: exp.Put) -> Upload:
    location = Location.parse(session, statement.args["target"].name)
    source = statement.name.removeprefix("file://")
    options = parse_options(statement.args.get("properties") or [])
    ticket = uuid.uuid4().hex
    session.account.uploads[ticket] = location.file(Path(source).name)
    return Upload(source, location.name, ticket, bool(options.get("AUTO_COMPRESS", True)))


def list_files(session: Session, text: str) -> Rows:
    location = Location.parse(session, text)
    rows = [(location.label(file), file.stat().st_size) for file in location.files()]
    return Rows.of(["name", "size"], rows)


def remove(session: Session, text: str) -> Rows:
    location = Location.parse(session, text)
    files = location.files()
    for file in files:
        file.unlink()
    return Rows.of(["name", "result"], [(location.label(file), "removed") for file in files])


def _find(session: Session, name: Name) -> Path | None:
    return session.temporary_stages.get(name) or session.schema_of(name).stages.get(name.name)


def _delete(session: Session, name: Name) -> None:
    temporary = session.temporary_stages.pop(name, None)
    shutil.rmtree(temporary or session.schema_of(name).stages.pop(name.name))
