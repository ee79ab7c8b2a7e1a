"""Keeps runs in the current folder, one JSON file each."""

import os
from pathlib import Path
from urllib.parse import quote

import msgspec

from dashboards.report import output
from exporter.command import Failure
from exporter.config.thresholds import Thresholds
from exporter.report.account import Account
from exporter.report.runs import FORMAT, KeptRun

MOST_RUNS, LARGEST = 50, 16 * 2**20


class _Format(msgspec.Struct):
    format: int


def path_of(name: str) -> Path:
    return Path(f"sglang-run-{quote(name, safe='=+,')}.json")


def check_free(name: str) -> None:
    if os.path.lexists(path := path_of(name)):
        raise Failure(f"there is a run called {name} here: choose another name, or remove {path}")
    if not os.access(".", os.W_OK):
        raise Failure("the run cannot be kept, because this folder cannot be written to")


def save(run: KeptRun) -> None:
    output.save(path_of(run.command.name), msgspec.json.encode(run).decode() + "\n", {})


def _load(path: Path, objectives: Thresholds) -> Account:
    try:
        if path.stat().st_size > LARGEST:
            raise Failure(f"{path} is too large to be a run")
        text = path.read_text("utf-8-sig")
        if (form := msgspec.json.decode(text, type=_Format).format) != FORMAT:
            raise Failure(f"{path} has format {form}, which needs a later sglang-exporter")
        return msgspec.json.decode(text, type=KeptRun).account(objectives)
    except OSError as error:
        raise Failure(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, ArithmeticError, LookupError) as error:
        raise Failure(f"{path} is damaged: {error}") from None


def named(name: str, objectives: Thresholds) -> Account:
    if not os.path.exists(path := path_of(name)):
        raise Failure(f"there is no run called {name} in this folder: --runs shows them")
    return _load(path, objectives)


def kept(objectives: Thresholds) -> tuple[list[Account], list[str]]:
    """The oldest is first. Also says which were left out, and why."""
    runs, notes = [], []
    for path in sorted(Path().glob("sglang-run-*.json")):
        try:
            run = _load(path, objectives)
            if run.command and path != path_of(run.command.name):
                own = path_of(run.command.name)
                raise Failure(f"{path} holds the run {run.command.name}, whose file is {own}")
            runs.append(run)
        except Failure as failure:
            notes.append(f"A run is left out: {failure}.")
    runs.sort(key=lambda run: run.period.start)
    if len(runs) > MOST_RUNS:
        notes.append(f"These are the latest {MOST_RUNS} of {len(runs)} runs.")
    return runs[-MOST_RUNS:], notes[-10:]
