import pytest

pytest.register_assert_rewrite("mock_agent")

from mock_agent import MockAgent  # noqa: E402


@pytest.fixture
def agent(sandbox):
    mock = MockAgent(sandbox)
    yield mock
    mock.listener.close()
