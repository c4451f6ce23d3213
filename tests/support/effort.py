"""What `--slow` adds: the long cases, and three quarters of each property test's examples."""

import pytest
from hypothesis import HealthCheck, settings

USUAL = 60


def choose(is_slow):
    settings.register_profile(
        "seeded",
        max_examples=USUAL if is_slow else USUAL // 4,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def examples(count):
    """A decorator, for a test whose full count is not the usual one."""
    return settings(max_examples=count * settings().max_examples // USUAL)


def slow_but(cases, *quick):
    """For `parametrize`: all the cases, of which only these run without `--slow`."""
    assert all(case in cases for case in quick)
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=() if case in quick else pytest.mark.slow,
        )
        for case in cases
    ]
