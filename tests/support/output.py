"""Reads the exporter's output with prometheus-client's parser, not with ours."""

from prometheus_client.parser import text_string_to_metric_families


class Output:
    def __init__(self, text):
        self.text = text

    def samples(self, name=None, /, **labels):
        lines = self.text.splitlines()
        wanted = [line for line in lines if line.startswith(f"sglx_{name}{{" if name else "sglx_")]
        return [
            sample
            for family in text_string_to_metric_families("\n".join(wanted))
            for sample in family.samples
            if labels.items() <= sample.labels.items()
        ]

    def sum(self, name, /, **labels):
        """None where there is no such series: absent is not 0."""
        found = self.samples(name, **labels)
        return sum(sample.value for sample in found) if found else None

    def by(self, label, name, /, **labels):
        totals = {}
        for sample in self.samples(name, **labels):
            key = sample.labels.get(label)
            totals[key] = totals.get(key, 0) + sample.value
        return totals

    def state(self, **labels):
        (state,) = (s for s, on in self.by("state", "worker_state", **labels).items() if on)
        return state
