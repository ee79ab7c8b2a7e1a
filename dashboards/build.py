"""Writes the Grafana boards and the Prometheus alert rules. The other provisioning files, which are
yours to edit, are written only where they are missing.
"""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from dashboards import alerts, figures
from dashboards.boards import gpus, kv, serving, wall
from dashboards.queries import QueryError
from dashboards.recorded import PREFIX, Recorded
from exporter.command import Failure, Parser, run
from exporter.config import thresholds
from exporter.config.settings import parse_link
from exporter.config.thresholds import Thresholds

PROGRAM = "sglang-dashboards"
ROOT = "provisioning"
HAND_WRITTEN = ("grafana/**/*.y*ml", "kubernetes/*.yaml", "prometheus/prometheus.yml", "systemd/*")
HEADER = "# Written by `sglang-dashboards`. Set thresholds with its --thresholds flag.\n"
WAS_RECORDED = "the last wall was built with --recording-rules: give that flag again to keep them"
BOARDS = {"wall": wall, "serving": serving, "kv": kv, "gpus": gpus}


def render(
    limits: Thresholds, runbook: str = alerts.RUNBOOK, recorded: bool = False
) -> dict[str, str]:
    """The text of each file, by its path under the provisioning root."""
    built = {name: module.build(limits) for name, module in BOARDS.items()}
    if lacking := figures.lacking_from(json.dumps(_plain(board)) for board in built.values()):
        built["serving"] = serving.build(limits, lacking)
    rules = alerts.rules(limits, runbook)
    if recorded:
        scope = Recorded(wall.s.window, wall.s.only("deployment", "model").match, wall.s.spare)
        built["wall"] = wall.build(limits, scope)
        rules["groups"].append(scope.group())
    boards = {
        f"grafana/dashboards/{name}.json": json.dumps(_plain(board), indent=1) + "\n"
        for name, board in built.items()
    }
    resource = {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {"name": "sglang-exporter"},
        "spec": rules,
    }
    return boards | {
        path: HEADER + yaml.safe_dump(data, sort_keys=False, width=100)
        for path, data in (("prometheus/rules.yml", rules), ("kubernetes/rules.yaml", resource))
    }


def _plain(value: Any) -> Any:
    """grafanalib's objects as JSON data, without the settings that it leaves null."""
    if hasattr(value, "to_json_data"):
        return _plain(value.to_json_data())
    if isinstance(value, dict):
        return {k: _plain(v) for k, v in value.items() if v is not None or k == "value"}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def hand_written() -> dict[str, bytes]:
    """The provisioning files that are not generated. A wheel has them inside this package."""
    package = Path(__file__).parent
    root = next(p for p in (package / ROOT, package.parent / ROOT) if p.is_dir())
    return {
        str(path.relative_to(root)): path.read_bytes()
        for pattern in HAND_WRITTEN
        for path in sorted(root.glob(pattern))
    }


def _reads_rules(wall: Path) -> bool:
    return wall.is_file() and f"{PREFIX}sglx_".encode() in wall.read_bytes()


def main(argv: Sequence[str] | None = None) -> int:
    return run(PROGRAM, _build, sys.argv[1:] if argv is None else argv)


def _build(argv: Sequence[str]) -> int:
    parser = Parser(PROGRAM, __doc__)
    add = parser.add_argument
    add("--out", type=Path, default=ROOT, metavar="DIR", help="default: %(default)s")
    add("--thresholds", type=Path, metavar="FILE", help="your own")
    add("--runbook-url", type=parse_link, metavar="URL", help="default: an exporter's own copy")
    add("--recording-rules", action="store_true", help="make the wall cheap for a large fleet")
    add("--check", action="store_true", help="write nothing; fail if the boards or rules are stale")
    args = parser.read(argv)
    try:
        runbook = args.runbook_url or alerts.RUNBOOK
        files = render(thresholds.load(args.thresholds), runbook, args.recording_rules)
        wanted = {args.out / name: text.encode() for name, text in files.items()}
        stale = {p: data for p, data in wanted.items() if not p.is_file() or p.read_bytes() != data}
        if not args.recording_rules and _reads_rules(args.out / "grafana/dashboards/wall.json"):
            print(f"{PROGRAM}: {WAS_RECORDED}", file=sys.stderr)
        if args.check:
            if stale:
                raise Failure(f"stale: {', '.join(map(str, stale))}: run it without --check")
            return 0
        others = {args.out / name: data for name, data in hand_written().items()}
        missing = {path: data for path, data in others.items() if not os.path.lexists(path)}
        for path, data in (missing | stale).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            print(f"wrote {path}")
    except OSError as error:
        raise Failure(f"{error.filename or args.out}: {error.strerror}") from None
    except QueryError as error:
        raise Failure(str(error)) from None
    return 0


if __name__ == "__main__":
    sys.exit(main())
