"""The first guesses that cannot work, and what must work beside their errors."""

import copy
import pickle
import re

import jax.numpy as jnp
import pytest

import ragged
from ragged import Ragged

from ..harness import ROOT

ROWS = [[1, 2], [], [3]]


def test_a_missing_attribute_is_still_missing():
    r = ragged.zip(pt=Ragged.from_rows(ROWS), sum=Ragged.from_rows(ROWS))
    assert not any(hasattr(r, name) for name in ("pt", "T", "eta", "__jax_array__"))
    assert callable(r.sum)
    with pytest.raises(
        AttributeError, match=r"^'Ragged' object has no attribute 'cumsun'$"
    ) as info:
        r.cumsun()
    assert (info.value.name, info.value.obj is r) == ("cumsun", True)  # For "Did you mean".
    assert not hasattr(object.__new__(Ragged), "values")


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))]
)
def test_a_record_can_be_copied(clone):
    assert clone(ragged.zip(pt=Ragged.from_rows(ROWS)))["pt"].to_list() == ROWS


def test_the_manual_quotes_the_errors_of_jax():
    page = (ROOT / "docs/operations.md").read_text()
    section = page.partition("## Errors from JAX")[2].partition("\n## ")[0]
    table = re.findall(r"^\| `(.*?)` \| `+(\w+): (.*?)`+ \|", section, re.MULTILINE)
    assert [call for call, *_ in table] == ["jnp.exp(r)", "jnp.where(r > 0, r, 0)", "table[r]"]
    names = dict(jnp=jnp, r=Ragged.from_rows(ROWS), table=jnp.ones(4))
    for call, error, quote in table:
        with pytest.raises(Exception, match=re.escape(quote)) as info:
            eval(call, names)
        assert info.type.__name__ == error


def test_in_finds_a_field():
    r = Ragged.from_rows([[1], [2]])
    assert "pt" in ragged.zip(pt=r) and "eta" not in ragged.zip(pt=r) and "pt" not in r
    assert 2 in r and 3 not in r
