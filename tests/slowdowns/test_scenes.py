"""Causes planted in real servers, against what their clients saw."""

import pytest

from benchmarks.slowdowns import RECORDINGS, play

# This scene begins in the jam of the one before, which the client's last minute still includes.
KNOWN_MISSES = {"1.0.1-pd.jsonl.xz": {"misses_and_slow_decode"}}


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
async def test_the_first_cause_is_right_and_the_parts_add_up(path):
    results, false_findings = await play(path)
    assert false_findings == 0
    assert len(results) >= 5
    assert [each.scene for each in results if each.right_after is None] == []
    misses = {each.scene for each in results if abs(each.error) > 0.2}
    assert misses == KNOWN_MISSES.get(path.name, set())
