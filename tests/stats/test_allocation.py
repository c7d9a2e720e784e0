import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skyeval.stats.allocation import fair_rates


def test_rare_models_keep_all_their_calls_and_busy_ones_share_the_rest():
    rates = fair_rates({"busy": 10_000, "usual": 1_000, "rare": 20, "idle": 0}, 220)
    assert rates == pytest.approx({"busy": 0.01, "usual": 0.1, "rare": 1, "idle": 1})


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.floats(0, 1e6), max_size=20), st.floats(0, 1e7))
def test_rates_spend_the_allowance_or_serve_all_demand(calls, allowance):
    demand = dict(enumerate(calls))
    rates = fair_rates(demand, allowance)
    assert all(0 < rates[key] <= 1 for key in demand)
    spent = sum(rates[key] * demand[key] for key in demand)
    assert spent == pytest.approx(min(allowance, sum(calls)), abs=0.02)
