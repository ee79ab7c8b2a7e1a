import re
from collections import Counter
from pathlib import Path

import pytest

from exporter.config import settings
from exporter.signals.catalog import METRICS
from exporter.signals.reference import reference
from tests.support.rig import configure

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_metrics_page_is_current():
    assert (ROOT / "docs/metrics.md").read_text() == reference(), "run `make generate`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages_name_only_metrics_and_files_that_exist(page):
    text = re.sub(r"```python.*?```", "", page.read_text(), flags=re.S)
    for name in re.findall(r"\bsglx_\w*[a-z]\b(?![*{]*\*|_)", text):
        assert name in METRICS or re.sub("_(bucket|sum|count)$", "", name) in METRICS
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / link).exists()
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", text):
        titles = re.findall(r"(?m)^#+ (.*)", (page.parent / link if link else page).read_text())
        assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles], link


def test_every_flag_is_documented_and_the_example_file_loads(tmp_path, monkeypatch):
    text = (ROOT / "docs/configuration.md").read_text()
    assert [each.name for each in settings.EVERY if f"--{each.name}" not in text] == []
    example = re.search(r"```yaml\n(.*?)```", text, re.S)[1]
    (tmp_path / "config.yml").write_text(re.sub(r".*ca_file.*\n", "", example))
    (tmp_path / "chat.key").write_text("key")
    monkeypatch.setenv("CODE_KEY", "key")
    config = configure("--config.file", tmp_path / "config.yml")
    assert [each.name for each in config.deployments] == ["chat", "code"]


def test_each_series_of_a_real_page_has_one_row_with_its_type():
    rows = re.findall(r"(?m)^\| `(sglx_\w+)`<br>(\w+)", (ROOT / "docs/metrics.md").read_text())
    assert [name for name, count in Counter(name for name, _ in rows).items() if count > 1] == []
    pages = "".join(path.read_text() for path in ROOT.glob("tests/released/golden/*.metrics"))
    served = set(re.findall(r"# TYPE (\w+) (\w+)", pages))
    assert len(served) > 60
    assert served <= set(rows)
