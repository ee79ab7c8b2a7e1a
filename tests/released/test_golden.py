"""The whole output for a few captures, against reviewed files. `make golden` renews them."""

import json
import os
import re
from pathlib import Path

import msgspec
import pytest

from tests.support.captures import Replay

FOLDER = Path(__file__).with_name("golden")
# The capture, the phase from whose start it is watched, and for how many polls.
SCENES = [
    ("1.0.1-pd-router-killed", "load", 4),
    ("1.0.1-unified", "load", 12),
    ("0.5.12-pd", "load", 9),
]
OF_THIS_RUN = re.compile(r"(?m)^(sglx_exporter_(?:cpu|resident)\S+) .*")


@pytest.mark.parametrize(("name", "phase", "polls"), SCENES, ids=[scene[0] for scene in SCENES])
async def test_the_output_has_not_moved(rig, monkeypatch, name, phase, polls):
    monkeypatch.setattr("socket.gethostname", lambda: "this-host")
    async with Replay(name) as replay:
        watching = rig(*replay.flags)
        for n in range(polls):
            await replay.seek(replay.capture.phases[phase] + 5 * n)
            page = (await watching.poll()).text
    status = msgspec.to_builtins(watching.status) | {"time": 0}
    outputs = {
        f"{name}.metrics": OF_THIS_RUN.sub(r"\1 0", page),
        f"{name}.json": json.dumps(status, indent=1) + "\n",
    }
    for file, text in outputs.items():
        for target, stub in replay.stubs.items():
            text = re.sub(rf"{stub.address}\b", f"{target}:30000", text)
        # The last digits of a float depend on the C library.
        text = re.sub(r"\d+\.\d{7,}", lambda number: f"{float(number[0]):.9g}", text)
        if os.environ.get("RENEW_GOLDEN"):
            (FOLDER / file).write_text(text)
        assert text.splitlines() == (FOLDER / file).read_text().splitlines(), "see `make golden`"
