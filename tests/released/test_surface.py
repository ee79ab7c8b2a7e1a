"""All that was released still exists. released.json only grows, and only with a release."""

import json
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.released import surface
from tests.support.programs import command, free_port

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


@pytest.fixture(scope="module")
def today():
    return surface.interfaces()


@pytest.mark.parametrize("kind", RELEASED["interfaces"])
def test_nothing_released_has_gone_or_changed(today, kind):
    assert set(RELEASED["interfaces"][kind]) - set(today[kind]) == set()


def test_the_manuals_python_names_can_be_imported_and_called_as_before():
    broken = []
    for name, text in RELEASED["python"].items():
        try:
            old, new = text.split(), surface.parameters(resolve_name(name))
        except (ImportError, AttributeError):
            broken.append(name)
            continue
        kept = len(new) >= len(old) and all(
            b in (a, f"{a}=") for a, b in zip(old, new, strict=False)
        )
        if old and not (kept and all(added.endswith("=") for added in new[len(old) :])):
            broken.append(f"{name}({text}) is now ({' '.join(new)})")
    assert broken == []


def test_exit_codes_tell_bad_flags_from_failures():
    assert command("--config.check").returncode == 0
    assert command("status", f"127.0.0.1:{free_port()}").returncode == 1
    assert command("--poll.interval", "soon").returncode == 2
