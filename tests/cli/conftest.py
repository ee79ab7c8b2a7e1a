import os
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.programs import free_port, running

STANDIN = Path(__file__).parent.parent / "support" / "standin"


@pytest.fixture
def launch(tmp_path):
    """Starts a stand-in server as people start SGLang."""
    with ExitStack() as stack:

        def start(phase, *flags, port=None, wrapper=()):
            port = port or free_port()
            file = tmp_path / f"phase-{port}"
            file.write_text(phase)
            words = [*wrapper, sys.executable, "-m", "sglang.launch_server", "--port", port, *flags]
            env = os.environ | {"PYTHONPATH": str(STANDIN), "PHASE": str(file)}
            process = stack.enter_context(running(words, env=env))
            return SimpleNamespace(
                process=process, port=port, address=f"127.0.0.1:{port}", enter=file.write_text
            )

        yield start
