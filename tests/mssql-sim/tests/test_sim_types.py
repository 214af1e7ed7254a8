"""Every type at its extremes, and the conversions between them."""

import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal, localcontext

import pytest

GUID = "00112233-4455-6677-8899-AABBCCDDEEFF"
NINES = "9" * 38

EXTREMES = [
    ("bit", "1", True),
    ("tinyint", "255", 255),
    ("smallint", "-32768", -32768),
    ("int", "-2147483648", -(2**31)),
    ("bigint", "-9223372036854775808", -(2**63)),
    ("bigint", "9223372036854775807", 2**63 - 1),
    ("real", "3.4028234e38", 3.4028234663852886e38),
    ("float", "-1.7976931348623157e308", -1.7976931348623157e308),
    ("decimal(38,0)", f"-{NINES}", Decimal(f"-{NINES}")),
    ("numeric(38,38)", f"0.{NINES}", Decimal(f"0.{NINES}")),
    ("decimal(5,2)", "1.005", Decimal("1.01")),
    ("money", "-922337203685477.5808", Decimal("-922337203685477.5808")),
    ("smallmoney", "214748.3647", Decimal("214748.3647")),
    ("date", "'0001-01-01'", date.min),
    ("date", "'9999-12-31'", date.max),
    ("time(0)", "'23:59:59'", time(23, 59, 59)),
    ("time(4)", "'01:02:03.45678'", time(1, 2, 3, 456800)),
    ("smalldatetime", "'2079-06-06T23:59:00'", datetime(2079, 6, 6, 23, 59)),
    ("datetime", "'1753-01-01T00:00:00.002'", datetime(1753, 1, 1, 0, 0, 0, 3000)),
    ("datetime", "'2020-12-31T23:59:59.999'", datetime(2021, 1, 1)),
    ("datetime2(6)", "'9999-12-31T23:59:59.999999'", datetime.max),
    (
        "datetimeoffset(3)",
        "'2020-01-01T00:00:00-14:00'",
        datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=-14))),
    ),
    ("char(3)", "'é'", "é  "),
    ("varchar(8000)", "REPLICATE('€', 9000)", "€" * 8000),
    ("varchar(max)", "REPLICATE(CAST('ab' AS varchar(max)), 50000)", "ab" * 50000),
    ("nchar(3)", "N'😀'", "😀 "),
    ("nvarchar(max)", "N''", ""),
    ("binary(3)", "0x01", b"\1\0\0"),
    ("varbinary(max)", "0x00FF", b"\0\xff"),
    ("text", "'é'", "é"),
    ("ntext", "N'語'", "語"),
    ("image", "0x00FF", b"\0\xff"),
    ("uniqueidentifier", f"'{GUID}'", uuid.UUID(GUID)),
    ("xml", "N'<a  b=''1''> <c></c> </a>'", '<a b="1"><c/></a>'),
    ("sql_variant", "CAST(1.5 AS decimal(9,3))", Decimal("1.5")),
    ("sql_variant", "N'語'", "語"),
    ("hierarchyid", "'/1/1/'", bytes.fromhex("5AC0")),
    (
        "geography",
        "'POINT (5 10)'",
        bytes.fromhex("E6100000010C00000000000024400000000000001440"),
    ),
    ("json", "'{\"a\":1}'", '{"a":1}'),
    ("vector(2)", "'[1, 0.5]'", "[1.0000000e+000,5.0000000e-001]"),
]


@pytest.mark.parametrize(
    ("declared", "literal", "expected"), EXTREMES, ids=[case[0] for case in EXTREMES]
)
def test_values_survive_storage_and_the_wire(db, declared, literal, expected):
    db.rows(f"CREATE TABLE t (a {declared} NOT NULL, b {declared}, c {declared})")
    db.rows(f"INSERT t VALUES ({literal}, {literal}, NULL)")
    with localcontext(prec=38):
        assert db.rows("SELECT * FROM t") == [(expected, expected, None)]


def test_parameters_come_back_unchanged(db):
    moment = datetime(2024, 2, 29, 1, 2, 3, 456789)
    values = (
        *(True, -1, 2**40, 1.5, Decimal("-12.345"), "語" * 9000, uuid.UUID(GUID), None),
        *(moment, moment.date(), moment.time(), moment.replace(tzinfo=UTC)),
    )
    assert db.rows("SELECT " + ", ".join(["%s"] * len(values)), *values) == [values]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("CAST('abcdef' AS varchar(3))", "abc"),
        ("CAST(N'a' + NCHAR(0xD800) AS varbinary(9))", b"a\0\0\xd8"),
        ("CAST(CAST(0x00D8 AS nvarchar(1)) AS varbinary(2))", b"\0\xd8"),
        ("CAST(N'語' AS varchar(9))", "?"),
        ("CAST(CAST(0.5 AS money) AS decimal(19,4))", Decimal("0.5")),
        ("CAST(1.23456789e0 AS varchar(30))", "1.23457"),
        ("CAST(2.0 / 3 AS varchar(30))", "0.666666"),
        (
            "CAST(CAST(CAST('2020-01-01T00:00:00.333' AS datetime) AS datetime2) AS char(27))",
            "2020-01-01 00:00:00.3333333",
        ),
        (
            "CONVERT(varchar(40), CAST('9999-12-31T23:59:59.9999999' AS datetime2), 126)",
            "9999-12-31T23:59:59.9999999",
        ),
        (f"CAST(CAST('{GUID}' AS uniqueidentifier) AS binary(4))", b"\x33\x22\x11\0"),
        ("SQL_VARIANT_PROPERTY(CAST(CAST(1 AS money) AS sql_variant), 'BaseType')", "money"),
        ("CAST('/-73/0.5200/4294972496/' AS hierarchyid).ToString()", "/-73/0.5200/4294972496/"),
        ("geometry::STGeomFromText('POINT(1 2 NULL 4)', 7).AsTextZM()", "POINT (1 2 NULL 4)"),
        ("geometry::STGeomFromText('LINESTRING(1 2, 3 4)', 7).STSrid", 7),
        (
            "CAST('MULTIPOLYGON(((0 0,1 0,1 1,0 0)))' AS geometry).AsTextZM()",
            "MULTIPOLYGON (((0 0, 1 0, 1 1, 0 0)))",
        ),
        ("DATEADD(month, 1, CAST('2024-01-31' AS date))", date(2024, 2, 29)),
        ("DATEDIFF(day, '2024-01-01T23:59:00', '2024-01-02')", 1),
    ],
)
def test_expressions(db, expression, expected):
    assert db.value(f"SELECT {expression}") == expected


@pytest.mark.parametrize(
    ("expression", "number"),
    [
        ("2147483647 + 1", 8115),
        ("CAST(1000 AS decimal(3,0))", 8115),
        ("1 / 0", 8134),
        ("CAST('x' AS int)", 245),
        ("CAST('2020-01-01T00:00:00.1234' AS datetime)", 241),
        ("CAST('1752-12-31' AS datetime)", 242),
        ("CAST(CAST('2020-01-01' AS date) AS int)", 529),
        ("CAST(CAST(N'a' AS ntext) AS varbinary(max))", 529),
        ("CAST(CAST('a' AS varchar(max)) AS sql_variant)", 529),
    ],
)
def test_refused_expressions(db, expression, number):
    assert db.error(f"SELECT {expression}") == number


@pytest.mark.parametrize(
    ("collation", "text", "codec"),
    [
        ("SQL_Latin1_General_CP1251_CI_AS", "Привет", "cp1251"),
        ("SQL_Latin1_General_CP850_CI_AS", "Çø", "cp850"),
        ("SQL_Latin1_General_CP437_CI_AS", "Ω", "cp437"),
        ("Chinese_PRC_CI_AS", "中文", "gbk"),
        ("Japanese_CI_AS", "日本語", "cp932"),
        ("Latin1_General_100_CI_AS_SC_UTF8", "é😀", "utf-8"),
    ],
)
def test_varchar_holds_the_bytes_of_its_code_page(db, collation, text, codec):
    db.rows(f"CREATE TABLE t (a varchar(20) COLLATE {collation})")
    db.rows("INSERT t VALUES (%s)", text)
    query = "SELECT CAST(a AS varbinary(20)), CAST(a AS nvarchar(20)) FROM t"
    assert db.rows(query) == [(text.encode(codec), text)]


def test_half_a_double_byte_character_can_be_stored(db):
    db.rows("CREATE TABLE t (a varchar(3) COLLATE Chinese_PRC_CI_AS); INSERT t VALUES (0xD6D0CE)")
    query = "SELECT DATALENGTH(a), LEFT(CAST(a AS nvarchar(3)), 1) FROM t"
    assert db.rows(query) == [(3, "中")]


def test_insert_cuts_only_padding(db):
    db.rows("CREATE TABLE t (a varchar(2)); INSERT t VALUES ('ab  ')")
    assert db.error("INSERT t VALUES ('abc')") == 2628


@pytest.mark.parametrize(
    ("local", "zone", "expected"),
    [
        ("2024-03-31T02:30:00", "W. Europe Standard Time", "2024-03-31 03:30:00 +02:00"),
        ("2024-10-27T02:30:00", "W. Europe Standard Time", "2024-10-27 02:30:00 +02:00"),
        ("2024-11-03T02:00:00", "Eastern Standard Time", "2024-11-03 02:00:00 -05:00"),
    ],
)
def test_clock_changes(db, local, zone, expected):
    zoned = f"CAST('{local}' AS datetime2(0)) AT TIME ZONE '{zone}'"
    assert db.value(f"SELECT CAST({zoned} AS varchar(40))") == expected
