from concurrent.futures import ThreadPoolExecutor

import pytest
from refusals import refusal

from snowflake_client import QueryError


def described(session, table):
    return [(row[0], row[1], row[3]) for row in session.rows(f"DESCRIBE TABLE {table}")]


@pytest.mark.parametrize(
    ("declared", "printed"),
    [
        ("INT", "NUMBER(38,0)"),
        ("NUMBER(10)", "NUMBER(10,0)"),
        ("VARCHAR", "VARCHAR(16777216)"),
        ("VARCHAR(134217728)", "VARCHAR(134217728)"),
        ("BINARY", "BINARY(8388608)"),
        ("BINARY(67108864)", "BINARY(67108864)"),
        ("DOUBLE", "FLOAT"),
        ("TIME(0)", "TIME(0)"),
        ("TIMESTAMP_NTZ", "TIMESTAMP_NTZ(9)"),
        ("TIMESTAMP_TZ(7)", "TIMESTAMP_TZ(7)"),
    ],
)
def test_describe_prints_types_as_snowflake_does(session, declared, printed):
    session.execute(f"CREATE TABLE T (V {declared})")
    assert described(session, "T") == [("V", printed, "Y")]


@pytest.mark.parametrize("declared", ["VARCHAR(134217729)", "NUMBER(39,0)", "NUMBER(38,38)"])
def test_oversized_types_are_refused(session, declared):
    assert refusal(session.execute, f"CREATE TABLE T (V {declared})") == "002040"


def test_the_catalog_follows_alters(session, database):
    session.execute("CREATE TABLE T (A NUMBER(5,2) NOT NULL, B VARCHAR(3), C DATE)")
    session.execute("INSERT INTO T VALUES (1.5, 'abc', NULL)")
    for action in [
        "ADD COLUMN D TIME(3)",
        "ADD COLUMN IF NOT EXISTS D BOOLEAN",
        "ALTER COLUMN A SET DATA TYPE NUMBER(20,2)",
        "ALTER COLUMN A DROP NOT NULL",
        "ALTER COLUMN B SET DATA TYPE VARCHAR(9)",
        'RENAME COLUMN B TO "B 2"',
        "DROP COLUMN C",
        "RENAME TO U",
    ]:
        session.execute(f"ALTER TABLE T {action}")

    assert session.rows("SELECT * FROM U") == [(1.5, "abc", None)]
    assert described(session, "U") == [
        ("A", "NUMBER(20,2)", "Y"),
        ("B 2", "VARCHAR(9)", "Y"),
        ("D", "TIME(3)", "Y"),
    ]
    views = f'"{database}".INFORMATION_SCHEMA'
    assert session.rows(
        f"""SELECT DATA_TYPE, NUMERIC_PRECISION, CHARACTER_MAXIMUM_LENGTH, DATETIME_PRECISION
        FROM {views}.COLUMNS WHERE TABLE_NAME = 'U' ORDER BY ORDINAL_POSITION"""
    ) == [("NUMBER", 20, None, None), ("TEXT", None, 9, None), ("TIME", None, None, 3)]
    assert session.rows(f"SELECT TABLE_SCHEMA, TABLE_NAME FROM {views}.TABLES") == [("PUBLIC", "U")]
    assert ("PUBLIC",) in session.rows(f"SELECT SCHEMA_NAME FROM {views}.SCHEMATA")
    assert [row[1] for row in session.rows("SHOW TABLES IN SCHEMA PUBLIC")] == ["U"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("NUMBER(10,0)", "NUMBER(12,2)"),
        ("NUMBER(10,0)", "VARCHAR"),
        ("NUMBER(10,0)", "FLOAT"),
        ("VARCHAR(10)", "VARCHAR(9)"),
        ("BINARY(10)", "BINARY(20)"),
        ("TIMESTAMP_NTZ(3)", "TIMESTAMP_NTZ(7)"),
        ("DATE", "TIMESTAMP_NTZ"),
    ],
)
def test_illegal_type_changes_are_refused(session, old, new):
    session.execute(f"CREATE TABLE T (V {old})")
    assert refusal(session.execute, f"ALTER TABLE T ALTER COLUMN V SET DATA TYPE {new}") == "002108"


@pytest.mark.parametrize("name", ["LOCALTIME", "CURRENT_USER", "CONSTRAINT", "X" * 256])
def test_some_column_names_are_refused_even_in_quotes(session, name):
    session.execute('CREATE TABLE T ("SELECT" INT)')
    for statement in [
        f'CREATE TABLE U ("{name}" INT)',
        f'ALTER TABLE T ADD COLUMN "{name}" INT',
        f'ALTER TABLE T RENAME COLUMN "SELECT" TO "{name}"',
    ]:
        assert refusal(session.execute, statement) == "001003"


@pytest.mark.parametrize(
    "statement", ["SELECT * FROM U", "DESCRIBE TABLE U", "DELETE FROM U", 'SELECT * FROM "t"']
)
def test_a_missing_table_has_its_own_code(session, statement):
    session.execute("CREATE TABLE T (V INT)")
    with pytest.raises(QueryError) as caught:
        session.execute(statement)
    assert (caught.value.code, caught.value.reply["data"]["sqlState"]) == ("002003", "42S02")


def test_lengths_and_not_null_are_enforced_but_keys_are_not(session):
    session.execute("CREATE TABLE T (K INT, V VARCHAR(2), PRIMARY KEY (K))")
    assert session.rows("INSERT INTO T VALUES (1, 'éé'), (1, 'b')") == [(2,)]
    assert refusal(session.execute, "INSERT INTO T VALUES (2, 'abc')") == "100078"
    assert refusal(session.execute, "INSERT INTO T VALUES (NULL, 'a')") == "100072"
    assert session.rows("SELECT COUNT(*) FROM T") == [(2,)]


def test_tables_can_be_made_from_others(session):
    session.execute("CREATE TABLE T (V VARCHAR(2) DEFAULT 'a', N INT)")
    session.execute("INSERT INTO T (N) VALUES (1)")
    session.execute("CREATE TEMPORARY TABLE EMPTY LIKE T")
    session.execute("CREATE TABLE TWIN CLONE T")
    session.execute("CREATE TABLE PART AS SELECT V FROM T")
    assert described(session, "EMPTY") == described(session, "T")
    assert [session.rows(f"SELECT V FROM {name}") for name in ("EMPTY", "TWIN", "PART")] == [
        [],
        [("a",)],
        [("a",)],
    ]


def test_a_temporary_table_belongs_to_its_schema(session):
    for schema in ("A", "B"):
        session.execute(f"CREATE SCHEMA {schema}")
        session.execute("CREATE OR REPLACE TEMPORARY TABLE T (V VARCHAR)")
        session.execute(f"INSERT INTO T (V) VALUES ('{schema}')")
    session.execute("UPDATE T SET V = T.V || '!'")
    session.execute("ALTER TABLE T RENAME TO U")
    assert session.rows("SELECT T.V, U.V FROM A.T, U") == [("A", "B!")]


def test_sessions_can_race_to_create_one_table(connect):
    def create(session):
        session.execute("CREATE SCHEMA IF NOT EXISTS S")
        return session.rows("CREATE TABLE IF NOT EXISTS S.T (V INT)")[0][0]

    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(create, [connect() for _ in range(8)]))
    assert statuses.count("Table T successfully created.") == 1
