import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

from stepwell import InvalidInput
from stepwell.queue import json_text

texts = st.text(st.characters(exclude_categories=()))
scalars = st.one_of(texts, st.integers(), st.booleans(), st.none(), st.floats(-1e300, 1e300))
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=10
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(values)
@example({"controls": "".join(map(chr, range(256))) + "\u2028\U0001f600"})
@example({"surrogate": "\ud800"})
@example(["NaN", "-Infinity", "**********"])
@pytest.mark.slow
def test_the_quick_way_writes_the_same_value(value):
    quick = json_text.encode_quickly(value, "it")
    assert json.loads(quick.encode()) == json.loads(json_text.encode(value, "it"))


@pytest.mark.parametrize(
    "value",
    [float("nan"), float("-inf"), 10**5000, SecretStr("hunter2"), object(), "x" * 2**24],
    ids=lambda value: type(value).__name__,
)
def test_the_quick_way_refuses_what_cannot_be_stored(value):
    with pytest.raises(InvalidInput, match=r"^the reply "):
        json_text.encode_quickly({"calls": [{"value": value}]}, "the reply")
