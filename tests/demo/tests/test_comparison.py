"""The demo's verdict is worth only as much as its power to see a wrong value."""

import pytest

from comparison import compare
from dataset import Column, Table
from native_values import hierarchy_path
from target_database import TargetDatabase

GUID = "868501B7-4B9C-4F27-896B-342689EA5980"
POINT = "E6100000010C0000000000C047400000000000905EC0"
TABLE = Table(
    "dbo",
    "T",
    ["K"],
    [
        Column("K", "int"),
        Column("Name", "nchar(3)", nullable=True),
        Column("Price", "money"),
        Column("At", "datetime"),
        Column("Guid", "uniqueidentifier"),
        Column("Node", "hierarchyid"),
        Column("Place", "geography"),
    ],
    [[1, "EA ", "1.0001", "2020-01-15 00:00:00.007", GUID, "5AC0", POINT]],
)


@pytest.fixture
def target(source):
    """A faithful copy, made without the product."""
    source.add(TABLE)
    target = TargetDatabase(source.name)
    target.session.execute("CREATE SCHEMA DBO")
    target.session.execute(
        f"""CREATE TABLE T AS SELECT 1 K, 'EA ' NAME, 1.0001::NUMBER(19,4) PRICE,
        '2020-01-15 00:00:00.007'::TIMESTAMP_NTZ "AT", '{GUID.lower()}' GUID, '/1/1/' NODE,
        'SRID=4326;POINT (-122.25 47.5)' PLACE, FALSE _TR_DELETED"""
    )
    return target


def test_a_faithful_copy_has_no_differences(source, target):
    result = compare(TABLE, source, target)
    assert (result.source_rows, result.target_rows, result.differences) == (1, 1, [])


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("UPDATE T SET NAME = 'EA'", "has Name"),
        ("UPDATE T SET NAME = NULL", "has Name"),
        ("UPDATE T SET PRICE = 1", "has Price"),
        ("UPDATE T SET \"AT\" = '2020-01-15 00:00:00.006667'", "has At"),
        ("UPDATE T SET GUID = UPPER(GUID)", "has Guid"),
        ("UPDATE T SET NODE = '/1/2/'", "has Node"),
        ("UPDATE T SET PLACE = 'SRID=4326;POINT (47.5 -122.25)'", "has Place"),
        ("UPDATE T SET _TR_DELETED = TRUE", "row (1) is missing"),
        ("INSERT INTO T SELECT * FROM T", "row (1) is extra"),
        ("ALTER TABLE T ADD COLUMN TOTAL INT", "the columns are"),
    ],
)
def test_a_planted_difference_is_named(source, target, damage, named):
    target.session.execute(damage)
    [difference] = compare(TABLE, source, target).differences
    assert named in difference


@pytest.mark.parametrize(
    ("serialised", "path"),
    [("", "/"), ("58", "/1/"), ("7C20", "/3/4/"), ("62C0", "/1.1/"), ("59FB0540", "/1/-2.18/")],
)
def test_hierarchy_paths(serialised, path):
    assert hierarchy_path(bytes.fromhex(serialised)) == path
