"""SQL Server's own values, in the form that they should have in Snowflake.

Nothing here asks the server to convert a value, since that is what the product does.
"""

import re
import struct
import uuid
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from dataset import Column

SPATIAL_TYPES = ("geography", "geometry")

# [MS-SSCLRT] 2.2: each label of a hierarchyid is a prefix, value bits (x) among fixed bits, and
# one more bit that says whether a slash or a dot follows. The number is the lowest value.
_LABELS = [
    ("0010xx0x1xxx", -72),
    ("00111xxx", -8),
    ("01xx", 0),
    ("100xx", 4),
    ("101xxx", 8),
    ("110xx0x1xxx", 16),
    ("1110xxx0xxx0x1xxx", 80),
    ("11110xxxxx0xxx0x1xxx", 1104),
]
_POINT_TEXT = re.compile(r"SRID=(\d+);POINT \(([-+.\dE]+) ([-+.\dE]+)\)")


class Point(NamedTuple):
    srid: int
    x: float
    y: float


def from_source(column: Column, value: object) -> object:
    match value:
        case int() if not isinstance(value, bool):
            return Decimal(value)
        case uuid.UUID():
            return str(value)
        case datetime() if column.base_type == "datetime":
            milliseconds = round(value.microsecond / 1000)
            return value.replace(microsecond=0) + timedelta(milliseconds=milliseconds)
        case bytes() if column.base_type == "hierarchyid":
            return hierarchy_path(value)
        case bytes() if column.base_type in SPATIAL_TYPES:
            srid, _version, _flags, first, second = struct.unpack("<iBBdd", value)
            # A geography stores latitude first, and its text has longitude first.
            is_geography = column.base_type == "geography"
            return Point(srid, second, first) if is_geography else Point(srid, first, second)
    return value


def from_target(column: Column, value: object) -> object:
    """Coordinates are compared as numbers, since one double has many spellings."""
    if column.base_type in SPATIAL_TYPES and (point := _POINT_TEXT.fullmatch(str(value))):
        return Point(int(point[1]), float(point[2]), float(point[3]))
    return value


def hierarchy_path(serialised: bytes) -> str:
    bits, path = "".join(f"{byte:08b}" for byte in serialised), "/"
    while "1" in bits:
        for layout, lowest in _LABELS:
            if label := re.match(layout.replace("x", "(.)") + "(.)", bits):
                *digits, is_last = label.groups()
                number = lowest + int("".join(digits), 2)
                path += f"{number}/" if is_last == "1" else f"{number - 1}."
                bits = bits[label.end() :]
                break
        else:
            raise ValueError(f"hierarchyid 0x{serialised.hex()} has a label beyond -72 to 5199")
    return path
