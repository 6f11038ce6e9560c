import pytest

from e2e.monitor.browser import Browser


@pytest.fixture
def browser(sandbox):
    """Fails the test if a page has thrown an error."""
    opened = Browser(sandbox)
    yield opened
    thrown = opened.heard("Runtime.exceptionThrown")
    opened.close()
    assert not thrown
