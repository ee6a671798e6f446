"""The contract, for the operations that are too slow to compile for all of it by default."""

import pytest

from . import test_contract as contract
from .harness import TRANSFORMS
from .operations.rows import SLOW
from .test_contract import _compile_quickly  # noqa: F401


@pytest.fixture(params=SLOW)
def name(request, monkeypatch):
    monkeypatch.setitem(contract.OPERATIONS, request.param, SLOW[request.param])
    return request.param


@pytest.mark.parametrize(
    "name",
    ["transform_rows with max_length", "associative_scan", "reduce with where"],
    indirect=True,
)
def test_matches_a_loop_over_rows_in_shard_map(name):
    contract.check(name, "shard_map", num_rows=3, capacity=7, features=())


@pytest.mark.sweep
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_matches_a_loop_over_rows(name, transform, backend):
    contract.test_matches_a_loop_over_rows(name, transform)


@pytest.mark.sweep
def test_features_and_empty_rows(name, backend):
    if SLOW[name].takes_features:
        contract.test_matches_a_loop_over_rows_with_features(name)
    contract.test_empty_is_ordinary(name)


@pytest.mark.sweep
def test_derivatives(name, native, x64):
    contract.test_derivatives_to_second_order(name, x64)


@pytest.mark.sweep
def test_gradient_ignores_padding_and_other_rows(name, backend):
    contract.test_gradient_ignores_padding_and_other_rows(name)
