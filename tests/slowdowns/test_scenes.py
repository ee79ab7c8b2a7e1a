"""Causes planted in real servers, against what their clients saw."""

import pytest

from benchmarks.slowdowns import RECORDINGS, play


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
async def test_the_first_cause_is_right_and_the_parts_add_up(path):
    results, false_findings = await play(path)
    assert false_findings == 0
    assert len(results) >= 5
    assert [each.scene for each in results if each.right_after is None] == []
    assert [each.scene for each in results if abs(each.error or 0) > 0.2] == []
    for each in results:
        assert ("slow_transfer" in dict(each.named)) == each.scene.endswith("link"), each.scene
