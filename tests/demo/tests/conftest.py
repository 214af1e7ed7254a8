import uuid

import pytest

from source_database import SourceDatabase


@pytest.fixture
def source():
    database = SourceDatabase(f"test_{uuid.uuid4().hex[:12]}")
    yield database
    database.close()
