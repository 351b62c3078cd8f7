import signal

import pytest


@pytest.fixture(autouse=True)
def _ctrl_c_interrupts():
    """A script's background job starts with SIGINT ignored, and tests press Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
