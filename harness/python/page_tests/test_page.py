import json
import os
import re
import subprocess
import sys
from pathlib import Path

import cmarkgfm
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from conftest import BINARY, ROOT, SHAPES

PUBLISHED = ROOT / "reports" / "conformance.html"
ADDRESSES = ["", "#features", "#cases", "#run=corrupter&category=silent", "#case=chunk-uneven-reshard"]
HOSTILE = (
    "</script><script>alert(1)</script><img src=x onerror=alert(2)> | [a](b) \x1b[31m\u202e {{ 7 * 7 }} "
    "https://a.example/x www.example.com example.org me@example.org mailto:me@example.org //a.example"
)
# The lowest contrast of any text with what is behind it, by the formula of WCAG 2.
LOWEST_CONTRAST = """() => {
    const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
    const linear = (value) => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4;
    const light = (colour) => [0.2126, 0.7152, 0.0722].reduce(
        (sum, weight, at) => sum + weight * linear(channels(colour)[at] / 255), 0.05);
    const ground = (node) => {
        const colour = getComputedStyle(node).backgroundColor;
        return channels(colour)[3] === 0 ? ground(node.parentElement) : colour;
    };
    const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
    const shown = [...document.querySelectorAll("body :not(svg *)")].filter((node) => node.checkVisibility());
    return Math.min(...shown.filter(hasText).map((node) => {
        const ratio = light(getComputedStyle(node).color) / light(ground(node));
        return Math.max(ratio, 1 / ratio);
    }));
}"""


def row(page, backend):
    return page.locator(".summary tbody tr").filter(has=page.get_by_role("link", name=backend, exact=True))


def counts(page, backend):
    cells = row(page, backend).locator("td.count").all()
    found = {
        cell.get_attribute("data-label"): int(re.match(r"\d+", cell.text_content())[0]) for cell in cells
    }
    return {label: count for label, count in found.items() if count}


def follow(page, address, title):
    page.evaluate("address => { location.hash = address; }", address)
    expect(page.locator("#view h1")).to_contain_text(title)


def tab_to(page, text):
    for _ in range(60):
        page.keyboard.press("Tab")
        focused = page.locator(":focus")
        if text in (focused.get_attribute("aria-label") or focused.text_content()):
            assert focused.evaluate("node => getComputedStyle(node).outlineStyle") != "none"
            return
    pytest.fail(f"Tab does not reach {text}")


def test_the_kinds_of_failure_are_told_apart_in_words(runs, visit):
    page = visit(runs / "page.html", forced_colors="active")
    assert counts(page, "reference") == {"Passed": 9}
    assert counts(page, "corrupter") == {"Silent wrong output": 8, "Damage not noticed": 1}
    assert counts(page, "picky") == {"Loud failure on sound input": 1, "Passed": 4, "Not judged": 4}
    answers = page.locator(".answer b").all_text_contents()
    assert answers == ["Not seen", "Yes", "Not seen"]
    expect(row(page, "picky")).to_contain_text("4 of 8 sound cases judged")
    expect(row(page, "picky")).to_contain_text("it only merges")
    legend = page.locator(".legend dt").all_text_contents()
    assert set(page.locator(".summary thead a").all_text_contents()) < set(legend)


def test_every_cell_opens_to_as_many_cases_as_it_counts(runs, visit):
    page = visit(runs / "page.html")
    links = page.locator(".summary .count a, .causes .size")
    assert links.count() >= 10
    for link in links.all():
        count = int(link.text_content().split()[0])
        link.click()
        expect(page.locator(".cases li")).to_have_count(count)
        page.go_back()
    follow(page, "#features", "By feature")
    assert page.locator(".matrix td").count() == page.locator(".matrix td a").count() > 10
    page.locator(".matrix td.loud a").first.click()
    expect(page.locator(".cases li").first).to_contain_text("scalar Loud failure")


def test_a_cases_address_shows_its_layout_and_a_line_that_fails_again(runs, visit):
    page = visit(runs / "page.html", "#case=chunk-uneven-reshard&run=corrupter")
    expect(page.locator("#view > .drawings figcaption")).to_have_text(["Source ranks", "Target ranks"])
    expect(page.locator("#view > .drawings svg").first.locator("text")).to_have_text(["0", "1", "2"])
    results = page.locator("#view section")
    expect(results.first.locator("svg .wrong").first).to_be_visible()
    path = os.pathsep.join([str(Path(BINARY).parent), str(Path(sys.executable).parent), os.defpath])
    for result, summary in [(results.first, "1 wrong"), (results.filter(has_text="reference"), "1 passed")]:
        line = result.locator(".command").text_content()
        ran = subprocess.run(line, shell=True, cwd=runs, env={"PATH": path}, capture_output=True, text=True)
        assert summary in ran.stdout, ran
    follow(page, "#case=nothing", "No such case")


def test_the_keyboard_leads_to_a_case_and_back(runs, visit):
    page = visit(runs / "page.html")
    tab_to(page, "Silent wrong output: 8")
    page.keyboard.press("Enter")
    expect(page.locator("#view h1")).to_be_focused()
    tab_to(page, "Filter")
    page.keyboard.type("uneven-split")
    expect(page.get_by_role("status")).to_have_text("1 case")
    tab_to(page, "chunk-uneven-split")
    page.keyboard.press("Enter")
    expect(page.locator("#view h1")).to_have_text("chunk-uneven-split")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#legend")).to_be_in_viewport()


@pytest.mark.parametrize("address", ADDRESSES)
def test_a_phone_needs_no_sideways_scroll(runs, visit, address):
    page = visit(runs / "page.html", address, width=340, height=700)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_contrast(runs, visit, scheme):
    for address in ADDRESSES:
        page = visit(runs / "page.html", address, color_scheme=scheme)
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5, address
    is_white = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert is_white == (scheme == "light")


def test_counts_and_causes_need_no_script(runs, visit):
    page = visit(runs / "page.html", java_script_enabled=False)
    expect(row(page, "corrupter")).to_contain_text("Yes")
    expect(page.get_by_text("no scalars")).to_be_visible()


def make_hostile(report):
    report["backend"] = {"name": HOSTILE, "version": HOSTILE}
    report["description"] = HOSTILE
    case = next(case for case in report["cases"] if case["verdict"] == "wrong")
    case.update(id=HOSTILE, message=HOSTILE, description=HOSTILE, features=[HOSTILE], diagnosis=[HOSTILE])
    report["cases"] = [case]


def test_users_text_stays_text_on_the_page(render_edited, visit):
    page = visit(render_edited(make_hostile) / "page.html")
    page.locator(".causes small a").click()
    expect(page.locator("#view h1")).to_contain_text("<img src=x onerror=alert(2)>")
    assert page.locator("img").count() == page.locator("a:not([href^='#'])").count() == 0


@pytest.mark.parametrize("render", [cmarkgfm.github_flavored_markdown_to_html, MarkdownIt("gfm-like").render])
def test_users_text_stays_text_in_the_markdown(render_edited, render):
    assert "<a " in render("www.example.com")
    html = render((render_edited(make_hostile) / "page.md").read_text())
    assert "www.example.com example.org me@example.org" in html.replace("\u200b", "")
    tags = set(re.findall(r"<(\w+)", html))
    assert tags <= {"h1", "h2", "p", "strong", "ul", "li", "table", "thead", "tbody", "tr", "th", "td"}


def test_the_published_first_screen_answers_for_every_backend(visit):
    page = visit(PUBLISHED)
    assert page.locator(".summary tbody th small").count() == page.locator(".answer").count() >= 10
    expect(page.locator(".answer").last).to_be_in_viewport(ratio=1)
    assert PUBLISHED.stat().st_size < 4 << 20


def test_every_published_cause_links_to_a_heading(visit):
    page = visit(PUBLISHED)
    expect(page.get_by_text("No cause recorded")).to_have_count(0)
    links = page.locator(".causes a:not([href^='#'])").evaluate_all("all => all.map((a) => a.href)")
    bugs = PUBLISHED.with_name("library-bugs.html")
    anchors = re.findall(r'<h[23] id="(.*?)"', bugs.read_text())
    assert links
    assert set(links) <= {f"{bugs.as_uri()}#{anchor}" for anchor in anchors}


def test_back_returns_to_the_same_filter_position_and_focus(shapes, visit):
    page = visit(shapes / "page.html", "#run=reference", height=240)
    page.get_by_role("searchbox").fill("exact -many_ranks e*t")
    shown = page.locator(".cases li:visible")
    count = shown.count()
    assert 2 < count < page.locator(".cases li").count()
    assert "filter=exact+-many_ranks+e*t" in page.url
    last = shown.last.locator("a")
    last.scroll_into_view_if_needed()
    name, top = last.text_content(), page.evaluate("scrollY")
    assert top > 0
    last.click()
    expect(page.locator("#view h1")).to_have_text(name)
    assert page.evaluate("scrollY") == 0

    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("exact -many_ranks e*t")
    expect(shown).to_have_count(count)
    expect(page.locator(":focus")).to_have_text(name)
    assert page.evaluate("scrollY") == top
    page.reload()
    expect(shown).to_have_count(count)


def test_the_copied_line_reproduces_its_failure(runs, visit):
    address = "#case=chunk-uneven-merge&run=corrupter"
    page = visit(runs / "page.html", address, permissions=["clipboard-read", "clipboard-write"])
    result = page.locator("#view section").first
    result.get_by_role("button", name="Copy").click()
    expect(result.get_by_role("button")).to_have_text("Copied")
    line = page.evaluate("navigator.clipboard.readText()")
    path = os.pathsep.join([str(Path(BINARY).parent), str(Path(sys.executable).parent), os.defpath])
    again = line.replace(" run ", " run --json=again.json ", 1)
    assert subprocess.run(again, shell=True, cwd=runs, env={"PATH": path}).returncode == 1
    [case] = json.loads((runs / "again.json").read_text())["cases"]
    assert case["message"] == result.locator("pre").first.text_content()


def test_a_features_cell_counts_passes_failures_and_cases_not_judged_apart(runs, visit):
    page = visit(runs / "page.html", "#features", height=300)
    exact = page.locator(".matrix tr").filter(has=page.get_by_role("link", name="exact", exact=True))
    expect(exact.locator("td").last.locator("span")).to_have_text(
        ["1 failed loudly", "3 passed", "4 not judged"]
    )
    table = page.locator("#view .scroll").first
    table.evaluate("box => { box.scrollIntoView(); box.scrollTop = box.scrollHeight; }")
    assert table.evaluate("box => box.scrollTop") > 0
    expect(table.locator("thead th").last).to_be_in_viewport()


def test_models_are_counted_by_architecture_and_a_tied_one_has_that_feature(shapes, visit):
    page = visit(shapes / "page.html")
    llama = page.locator("#overview .matrix tr").filter(has_text="llama")
    expect(llama.locator("td")).to_have_text(["2 passed", "2 silently wrong"])
    llama.locator("td a").first.click()
    expect(page.locator(".cases li")).to_have_count(2)
    follow(page, "#feature=tied", "tied")
    expect(page.locator(".cases li a")).to_have_text([re.compile("^llama-.*tied")])


def test_a_drawing_shows_replicas_padding_overlaps_and_what_it_leaves_out(shapes, visit):
    page = visit(shapes / "page.html", "#cases")
    source = page.locator("#view > .drawings figure").first
    for case in json.loads((shapes / "reference.json").read_text())["cases"]:
        follow(page, f"#case={case['id']}&run=reference", case["id"])
        if case["id"] == SHAPES["replicas"]:
            expect(source.locator("text").first).to_have_text(re.compile(r"0[,+]\d"))
        if case["id"] == SHAPES["many"]:
            expect(source).to_contain_text("1 more shard not drawn")
        assert (source.locator(".overlap").count() > 0) == (case["id"] == SHAPES["overlap"])
        # Megatron pads the vocabulary.
        assert (source.locator(".padding").count() > 0) == (
            case["id"] in (SHAPES["padding"], SHAPES["model"])
        )


def test_the_tensor_that_is_drawn_is_the_one_that_failed(shapes, visit):
    page = visit(shapes / "page.html", f"#case={SHAPES['model']}&run=loser")
    expect(page.locator("#view section pre").first).to_contain_text("model.norm.weight")
    expect(page.locator("#view > .note").first).to_contain_text('"model.norm.weight"')


def test_a_known_bug_that_no_case_shows_is_on_the_page(render_edited, visit):
    folder = render_edited(lambda report: report["backend"].update(name="deepspeed-universal"))
    expect(visit(folder / "page.html").get_by_text("ds_to_universal swaps parameters")).to_be_visible()
