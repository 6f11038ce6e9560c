import pytest

pytest.register_assert_rewrite("e2e.library.mock_agent")

from e2e.library.mock_agent import MockAgent  # noqa: E402


@pytest.fixture
def agent(sandbox):
    mock = MockAgent(sandbox)
    yield mock
    mock.listener.close()
