"""CREATE, DROP and USE of databases and schemas."""

from sqlglot import Expr, exp

from emulator import errors
from emulator.catalog import Database, Schema, quoted
from emulator.results import Rows
from emulator.session import Session


def keeps_existing(statement: Expr, name: object) -> bool:
    """What a CREATE does about an object that is there already: keep it, replace it or fail."""
    if not (statement.args.get("exists") or statement.args.get("replace")):
        raise errors.already_exists(name)
    return bool(statement.args.get("exists"))


def kept(name: str) -> Rows:
    return Rows.status(f"{name} already exists, statement succeeded.")


def dropped(statement: Expr, kind: str, name: object, *, existed: bool) -> Rows:
    if existed:
        return Rows.status(f"{name} successfully dropped.")
    if not statement.args.get("exists"):
        raise errors.missing(kind, name)
    return Rows.status(f"Drop statement executed successfully ({name} already dropped).")


def create_database(session: Session, statement: Expr) -> Rows:
    name, account = statement.this.name, session.account
    with account.defining:
        if name in account.databases:
            if keeps_existing(statement, name):
                return kept(name)
            account.drop_database(session.duck, name)
        database = account.create_database(session.duck, name)
        _add_schema(session, database, "PUBLIC")
        database.save()
    session.use(name)
    return Rows.status(f"Database {name} successfully created.")


def drop_database(session: Session, statement: Expr) -> Rows:
    name = statement.args["tables"][0].name
    with session.account.defining:
        if existed := name in session.account.databases:
            session.account.drop_database(session.duck, name)
    return dropped(statement, "Database", name, existed=existed)


def create_schema(session: Session, statement: Expr) -> Rows:
    database, name = session.database_named(statement.this.catalog), statement.this.db
    with session.defining(database):
        if name in database.schemas:
            if keeps_existing(statement, name):
                return kept(name)
            _remove_schema(session, database, name)
        _add_schema(session, database, name)
    session.use(database.name, name)
    return Rows.status(f"Schema {name} successfully created.")


def drop_schema(session: Session, statement: Expr) -> Rows:
    [reference] = statement.args["tables"]
    database = session.database_named(reference.catalog)
    with session.defining(database):
        if existed := reference.db in database.schemas:
            _remove_schema(session, database, reference.db)
    return dropped(statement, "Schema", reference.db, existed=existed)


def use(session: Session, statement: exp.Use) -> Rows:
    reference, kind = statement.this, statement.text("kind").upper()
    if kind == "SCHEMA" or reference.db:
        session.use(session.database_named(reference.db).name, reference.name)
    elif kind in ("DATABASE", ""):
        session.use(reference.name)
    return Rows.status()


def _add_schema(session: Session, database: Database, name: str) -> None:
    # Every DuckDB database has a schema called main.
    session.duck.execute(f"CREATE SCHEMA IF NOT EXISTS {quoted(database.name, name)}")
    database.schemas[name] = Schema()


def _remove_schema(session: Session, database: Database, name: str) -> None:
    session.duck.execute(f"DROP SCHEMA {quoted(database.name, name)} CASCADE")
    del database.schemas[name]
