"""Serves the manual, so that an alert's link to the runbook opens without the internet."""

from pathlib import Path

from aiohttp import web

_PACKAGE = Path(__file__).parent
_THRESHOLDS = "config/thresholds.yml"  # the manual links to it
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>sglang-exporter</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="stylesheet" href="../static/manual.css">
<nav><a href="../">The wall</a> · <a href="./">The manual</a></nav>"""


def routes() -> list[web.AbstractRouteDef]:
    """A wheel has the manual inside this package, and a clone at its top."""
    folder = next(p for p in (_PACKAGE / "docs", _PACKAGE.parents[1] / "docs") if p.is_dir())

    async def page(request: web.Request) -> web.Response:
        from markdown_it import MarkdownIt
        from mdit_py_plugins.anchors import anchors_plugin

        if not (path := folder / f"{request.match_info.get('name', 'README')}.md").is_file():
            raise web.HTTPNotFound(text="The manual has no such page. /docs/ lists them.\n")
        markdown = MarkdownIt().enable("table").use(anchors_plugin, max_level=6)
        text = markdown.render(path.read_text("utf-8"))
        return web.Response(text=_HEAD + text, content_type="text/html")

    async def to_index(_: web.Request) -> web.Response:
        raise web.HTTPFound("docs/")

    async def thresholds(_: web.Request) -> web.FileResponse:
        return web.FileResponse(
            _PACKAGE.parent / _THRESHOLDS, headers={"Content-Type": "text/plain"}
        )

    pages = (
        web.get(f"/exporter/{_THRESHOLDS}", thresholds),
        web.get("/docs", to_index),
        web.get("/docs/", page),
        web.get(r"/docs/{name:[\w-]+}.md", page),
    )
    return [*pages, web.static("/docs", folder)]
