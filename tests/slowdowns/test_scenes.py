"""Causes planted in real servers, against what their clients saw."""

import pytest

from benchmarks.slowdowns import RECORDINGS, play

# The first stayed within chance. In the second, the latency was back at its usual at 75 s.
MISSED = {
    "1.0.1-samples.jsonl.xz": ["cache_misses"],
    "1.0.1-samples-mixed.jsonl.xz": ["longer_outputs"],
}


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
async def test_the_first_cause_is_right_and_the_parts_add_up(path):
    results, false_findings = await play(path)
    assert false_findings == 0
    assert len(results) >= (4 if path.name == "1.0.1-samples.jsonl.xz" else 5)
    assert [each.scene for each in results if each.right_after is None] == MISSED.get(path.name, [])
    assert [each.scene for each in results if abs(each.error or 0) > 0.2] == []
    for each in results:
        assert ("slow_transfer" in dict(each.named)) == each.scene.endswith("link"), each.scene
        assert "front_end" not in dict(each.named), each.scene
