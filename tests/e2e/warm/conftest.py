import os
import sys

import pytest

from e2e.warm.rig import Rig


@pytest.fixture
def rig(sandbox, request):
    python = os.environ.get("AIMASTER_TEST_PYTHON", sys.executable)
    return Rig(sandbox, python, getattr(request, "param", True))
