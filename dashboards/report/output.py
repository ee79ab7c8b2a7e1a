"""Puts a report in place whole, or not at all, and never over another."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from exporter.command import Failure


def charts_folder(path: Path) -> Path:
    return path.with_name(f"{path.stem}-charts")


def check_free(path: Path, with_charts: bool) -> None:
    if not os.path.isdir(path.parent):
        raise Failure(f"there is no folder {path.parent}")
    for taken in (path, charts_folder(path))[: 1 + with_charts]:
        if os.path.lexists(taken):
            raise Failure(f"{taken} exists: remove it, or give another --out")


def save(path: Path, text: str, charts: Mapping[str, str]) -> None:
    try:
        with TemporaryDirectory(prefix=".sglang-report-", dir=path.parent) as scratch:
            report, folder = Path(scratch, "report"), Path(scratch, "charts")
            report.write_text(text, "utf-8")
            folder.mkdir()
            for name, svg in charts.items():
                (folder / name).write_text(svg, "utf-8")
            check_free(path, bool(charts))
            placed = folder.rename(charts_folder(path)) if charts else folder
            try:
                report.rename(path)
            except OSError:
                shutil.rmtree(placed)
                raise
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}") from None
