"""Renders docs/library-bugs.md as reports/library-bugs.html, which the results page links to."""

import re
from pathlib import Path

from causes import PAGE, ROOT, anchor_of
from markdown_it import MarkdownIt

STYLE = """
:root { color-scheme: light dark; }
body { max-width: 60rem; margin: 0 auto; padding: 1rem; font: 15px/1.5 system-ui, sans-serif; }
pre { padding: .6rem; overflow-x: auto; background: #8882; }
table { border-collapse: collapse; }
th, td { padding: .15rem .5rem; border-bottom: 1px solid #8886; text-align: left; }
"""


def render(text: str) -> str:
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens = markdown.parse(text)
    for token, following in zip(tokens, tokens[1:]):
        if token.type == "heading_open":
            token.attrSet("id", anchor_of(following.content))
    body = markdown.renderer.render(tokens, markdown.options, {})
    # The page moves from docs/ to reports/, so its relative links start one folder away.
    body = re.sub(r'href="(?![a-z]+:|#)', 'href="../docs/', body)
    head = '<meta charset="utf-8">\n<meta name="viewport" content="width=device-width, initial-scale=1">'
    title = "<title>What the corpus finds in real libraries</title>"
    return f'<!doctype html>\n<html lang="en">\n{head}\n{title}\n<style>{STYLE}</style>\n{body}</html>\n'


if __name__ == "__main__":
    Path(ROOT, "reports", "library-bugs.html").write_text(render(PAGE))
