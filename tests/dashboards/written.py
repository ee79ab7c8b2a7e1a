"""Made-up series for `promtool test rules`, for what takes too long to record."""

import json
import subprocess

from dashboards.queries import labels_of
from exporter.signals.catalog import METRICS
from exporter.signals.states import State
from tests.support.programs import need

USUAL = {
    "deployment": "prod",
    "host": "a",
    "worker": "127.0.0.1:2",
    "model": "m",
    "role": "decode",
    "router": "127.0.0.1:9",
    "address": "127.0.0.1:9",
    "kind": "router",
    "gpu": "0",
    "uuid": "GPU-0",
}
PREFILL = {"worker": "127.0.0.1:1", "role": "prefill"}
SAMPLES = 120


def series(name, values, part="", instance="a", **labels):
    """A declared metric. `values` is a constant, or in promtool's notation."""
    metric = METRICS[f"sglx_{name}"]
    known = {k: v for k, v in (USUAL | labels).items() if k in labels_of(metric)}
    assert labels.keys() - USUAL.keys() <= known.keys(), labels
    pairs = ",".join(f'{label}="{value}"' for label, value in sorted(known.items()))
    text = values if isinstance(values, str) else f"{values}+0x{SAMPLES}"
    return {f'{metric.name}{part}{{{pairs},job="j",instance="{instance}"}}': text}


def rising(step):
    return f"0+{step}x{SAMPLES}"


def worker(*states, kind="worker", **labels):
    """`states` are pairs of a state and a number of samples. The last state lasts."""
    *first, last = states
    timeline = [state for state, count in first for _ in range(count)]
    timeline += [last] * (SAMPLES + 1 - len(timeline))

    def during(*some):
        return " ".join(str(int(state in some)) for state in timeline)

    found = series(f"{kind}_up", during("serving", "idle", "stalled", "hung"), **labels)
    found |= series(f"{kind}_info", 1, **labels)
    for state in State:
        found |= series(f"{kind}_state", during(state), state=state.value, **labels)
    return found


def exporter(lasts=SAMPLES, host="a"):
    up = {f'up{{job="j",instance="{host}"}}': f"1+0x{lasts} 0+0x{SAMPLES}"}
    return up | series("exporter_build_info", f"1+0x{lasts} stale", host=host, instance=host)


def promtool(folder, given, interval, rules=(), **tests):
    rows = [{"series": name, "values": values} for name, values in given.items()]
    test = {"interval": interval, "input_series": rows, **tests}
    (folder / "test.yml").write_text(json.dumps({"rule_files": list(rules), "tests": [test]}))
    words = [need("promtool"), "test", "rules", "test.yml"]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-600:]
