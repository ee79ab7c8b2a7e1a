"""Write the Grafana boards and the Prometheus alert rules."""

import json
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from dashboards import alerts, thresholds
from dashboards.boards import gpus, kv, serving, wall
from dashboards.queries import QueryError
from dashboards.thresholds import ThresholdError, Thresholds

HEADER = "# Written by `python -m dashboards.build`. Set thresholds with its --thresholds flag.\n"
BOARDS = {"wall": wall, "serving": serving, "kv": kv, "gpus": gpus}


def render(limits: Thresholds) -> dict[str, str]:
    """The text of each file, by its path under the provisioning root."""
    boards = {
        f"grafana/dashboards/{name}.json": json.dumps(_plain(module.build(limits)), indent=1) + "\n"
        for name, module in BOARDS.items()
    }
    rules = alerts.rules(limits)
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


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m dashboards.build", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default="provisioning", metavar="DIR", help="default: %(default)s")
    add("--thresholds", type=Path, default=thresholds.DEFAULTS, metavar="FILE", help="your own")
    add("--check", action="store_true", help="write nothing; fail if the files are stale")
    args = parser.parse_args(argv)
    try:
        files = render(thresholds.load(args.thresholds))
        wanted = {args.out / name: text.encode() for name, text in files.items()}
        stale = [p for p, data in wanted.items() if not p.is_file() or p.read_bytes() != data]
        if args.check and stale:
            return _fail(f"stale: {', '.join(map(str, stale))}: run {parser.prog}")
        for path in stale:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(wanted[path])
            print(f"wrote {path}")
    except OSError as error:
        return _fail(f"{error.filename or args.out}: {error.strerror}")
    except (ThresholdError, QueryError) as error:
        return _fail(str(error))
    return 0


def _fail(line: str) -> int:
    print(line, file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
