import pytest

pytest.register_assert_rewrite("e2e.service.dlc")

from e2e.service.dlc import Service  # noqa: E402


@pytest.fixture
def service(sandbox):
    return Service(sandbox)
