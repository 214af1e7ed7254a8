import pytest

from snowflake_client import QueryError


def refusal(action, *arguments, **keywords):
    """The code with which the emulator refuses a call."""
    with pytest.raises(QueryError) as caught:
        action(*arguments, **keywords)
    return caught.value.code
