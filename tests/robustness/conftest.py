import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: needs minutes or gigabytes; runs only with -m slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and "slow" not in item.config.getoption("markexpr"):
        pytest.skip("runs only with -m slow")
