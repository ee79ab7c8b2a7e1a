"""Causes planted in real servers, against what their clients saw."""

import pytest

from benchmarks.slowdowns import RECORDINGS, play

# The client's last minute begins with a burst here, and the verdict covers only the 55 s after it.
KNOWN_MISSES = {f"1.0.1-{name}.jsonl.xz": {"misses_and_slow_decode"} for name in ("pd", "pd-pairs")}


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
async def test_the_first_cause_is_right_and_the_parts_add_up(path):
    results, false_findings = await play(path)
    assert false_findings == 0
    assert len(results) >= 5
    assert [each.scene for each in results if each.right_after is None] == []
    misses = {each.scene for each in results if abs(each.error) > 0.2}
    assert misses == KNOWN_MISSES.get(path.name, set())
