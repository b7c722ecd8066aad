// The views that an address opens: a case, a list of cases, and the table of features.
// Written out, they would take tens of megabytes. Text enters the page only as text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const SVG = "http://www.w3.org/2000/svg";
// In pixels: the largest drawing, the largest element, and the smallest tile that gets a label.
const DRAWING = { height: 160, width: 240, element: 28, labelled: 14 };
const RANK_COLOURS = 6;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(2).filter(Boolean));
  return node;
}

function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS(SVG, tag), attributes, children);
}

function link(address, text) {
  return html("a", { href: `#${new URLSearchParams(address)}` }, text);
}

function heading(text) {
  return html("h1", { tabindex: -1 }, text);
}

function categoryOf(key) {
  return data.categories.find((category) => category.key === key);
}

function tag(result) {
  return html("span", { class: `tag ${result.category}` }, categoryOf(result.category).label);
}

/** Undefined if the case was not in that run. */
function resultOf(run, testCase) {
  return data.results[testCase.results[data.runs.indexOf(run)]];
}

function labelsOf(testCase) {
  return testCase.labels.map((index) => data.labels[index]);
}

function drawing(title, picture, tiles, isWrong) {
  const [rows, columns] = picture.size.map((length) => Math.max(length, 1));
  const down = Math.min(DRAWING.height / rows, DRAWING.element);
  const across = Math.min(DRAWING.width / columns, DRAWING.element);
  const whole = { width: columns * across, height: rows * down };
  const shapes = tiles.map(([rank, [row, column], [rowCount, columnCount]]) => {
    // A damaged case's region may reach far outside its tensor.
    const x = Math.min(column * across, whole.width);
    const y = Math.min(row * down, whole.height);
    const width = Math.max(Math.min(columnCount * across, whole.width + DRAWING.labelled - x), 2);
    const height = Math.max(Math.min(rowCount * down, whole.height + DRAWING.labelled - y), 2);
    const label = isWrong ? "×" : String(rank ?? "");
    return [
      svg("rect", { class: isWrong ? "wrong" : `rank-${(rank ?? 0) % RANK_COLOURS}`, x, y, width, height }),
      Math.min(width, height) >= DRAWING.labelled && svg("text", { x: x + width / 2, y: y + height / 2 }, label),
    ];
  });
  const frame = { width: whole.width + DRAWING.labelled, height: whole.height + DRAWING.labelled };
  const image = svg(
    "svg",
    { ...frame, role: "img", "aria-label": `${title}: ${counted(tiles.length, "region")}` },
    svg("rect", { class: "whole", ...whole }),
    shapes,
  );
  return html("figure", {}, html("figcaption", {}, title), image);
}

function drawings(index) {
  const picture = data.pictures[index];
  if (!picture) return [];
  return [
    html("p", { class: "note" }, `The tensor ${picture.caption}`),
    html(
      "div",
      { class: "drawings" },
      drawing("Source ranks", picture, picture.source, false),
      picture.target.length > 0 && drawing("Target ranks", picture, picture.target, false),
      picture.wrong.length > 0 && drawing("Wrong", picture, picture.wrong, true),
    ),
  ];
}

function counted(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** A report has the line of each case that did not pass. That of any other is its id and the run's flags. */
function rerunLine(run, testCase) {
  const recorded = resultOf(run, testCase).rerun;
  if (recorded) return recorded.join(testCase.id);
  const glob = testCase.id.replace(/[\\*?[\]{}]/g, "\\$&");
  const word = /^[\w.-]+$/.test(glob) ? glob : `'${glob.replaceAll("'", "'\\''")}'`;
  return `reshardcheck run --suite ${labelsOf(testCase)[0]} --filter=${word} ${run.flags}`.trim();
}

function resultSection(run, testCase) {
  const result = resultOf(run, testCase);
  const cause = run.causes[result.cause];
  return html(
    "section",
    {},
    html("h2", {}, html("a", { href: `#backend-${run.key}` }, run.label)),
    html("p", {}, tag(result), html("span", { class: "note" }, ` verdict: ${result.verdict}`)),
    cause?.link && html("p", {}, "Cause: ", html("a", { href: cause.link }, cause.title)),
    result.message && html("pre", {}, result.message),
    result.rejection && html("pre", {}, `It said: ${result.rejection}`),
    drawings(result.picture),
    html("small", {}, "To run it again:"),
    html("pre", { class: "command" }, rerunLine(run, testCase)),
  );
}

function caseView(id, chosenRun) {
  const testCase = data.cases.find((candidate) => candidate.id === id);
  if (!testCase) return [heading("No such case"), html("p", {}, `These runs have no case ${id}.`)];
  const runs = data.runs.filter((run) => resultOf(run, testCase));
  const order = (run) =>
    run === chosenRun ? -1 : data.categories.indexOf(categoryOf(resultOf(run, testCase).category));
  runs.sort((a, b) => order(a) - order(b));
  const input = testCase.is_sound ? "Sound input." : "Damaged input, which must be rejected.";
  return [
    heading(id),
    html("p", {}, [input, testCase.description].join(" ")),
    html("p", {}, labelsOf(testCase).map((feature, at) => [at > 0 && ", ", link({ feature }, feature)])),
    drawings(testCase.layout),
    runs.map((run) => resultSection(run, testCase)),
  ];
}

function isListed(testCase, run, address) {
  if (address.feature && !labelsOf(testCase).includes(address.feature)) return false;
  if (address.input && testCase.is_sound !== (address.input === "sound")) return false;
  if (!run) return true;
  const result = resultOf(run, testCase);
  if (!result || (address.category && result.category !== address.category)) return false;
  return !address.cause || String(result.cause) === address.cause;
}

function listItem(testCase, run) {
  if (!run) {
    return html("li", {}, link({ case: testCase.id }, testCase.id), html("small", {}, testCase.description));
  }
  const result = resultOf(run, testCase);
  const detail = html("small", {}, result.message.split("\n")[0] || testCase.description);
  return html("li", {}, link({ case: testCase.id, run: run.key }, testCase.id), " ", tag(result), detail);
}

function listView(run, address) {
  const cases = data.cases.filter((testCase) => isListed(testCase, run, address));
  if (run) {
    const order = (testCase) => data.categories.indexOf(categoryOf(resultOf(run, testCase).category));
    cases.sort((a, b) => order(a) - order(b));
  }
  const cause = run?.causes[address.cause];
  const category = categoryOf(address.category);
  const title = [run?.label, category?.label, cause?.title, address.feature].filter(Boolean).join(": ");
  const items = cases.map((testCase) => listItem(testCase, run));
  const count = html("p", { role: "status" }, counted(items.length, "case"));
  const search = html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter these cases" });
  search.addEventListener("input", () => {
    const words = search.value.trim().toLowerCase();
    for (const item of items) item.hidden = !item.textContent.toLowerCase().includes(words);
    count.textContent = counted(items.filter((item) => !item.hidden).length, "case");
  });
  return [
    heading(title || "All cases"),
    category && html("p", {}, category.meaning),
    cause?.link && html("p", {}, html("a", { href: cause.link }, "Its entry in library-bugs.md")),
    search,
    count,
    html("ul", { class: "cases" }, items),
  ];
}

/** The worst that happened to these cases, and how often. */
function matrixCell(run, cases, address) {
  const results = cases.map((testCase) => resultOf(run, testCase)).filter(Boolean);
  const size = (category) => results.filter((result) => result.category === category.key).length;
  const worst = data.categories.find(size);
  if (!worst) return html("td", { class: "zero" }, "not run");
  const isPass = worst.key === "passed";
  const text = `${size(worst)}${isPass ? ` of ${results.length}` : ""} ${worst.short}`;
  const style = isPass && size(worst) === results.length ? "all-passed" : worst.key;
  return html("td", { class: style }, link({ run: run.key, ...address }, text));
}

function matrix(title, input) {
  const cases = data.cases.filter((testCase) => testCase.is_sound === (input === "sound"));
  const rows = [...new Set(cases.flatMap(labelsOf))].sort().map((feature) => {
    const having = cases.filter((testCase) => labelsOf(testCase).includes(feature));
    const name = html("th", { scope: "row" }, link({ feature, input }, feature), ` (${having.length})`);
    return html("tr", {}, name, data.runs.map((run) => matrixCell(run, having, { feature, input })));
  });
  if (rows.length === 0) return [];
  const names = ["Feature (cases)", ...data.runs.map((run) => run.label)];
  const head = html("thead", {}, html("tr", {}, names.map((name) => html("th", { scope: "col" }, name))));
  const table = html("table", { class: "matrix" }, head, html("tbody", {}, rows));
  const region = { class: "scroll", tabindex: 0, role: "region", "aria-label": title };
  return [html("h2", {}, title), html("div", region, table)];
}

function featuresView() {
  return [
    heading("By feature"),
    html("p", {}, "A cell counts the worst result among the cases with that feature, and opens to them all."),
    matrix("Sound input", "sound"),
    matrix("Damaged input", "damaged"),
  ];
}

/** Null for an address in the overview. */
function viewAt(address) {
  const run = data.runs.find((candidate) => candidate.key === address.run);
  if ("case" in address) return caseView(address.case, run);
  if ("features" in address) return featuresView();
  if ("run" in address && !run) return [heading("No such run")];
  if (run || "feature" in address || "cases" in address) return listView(run, address);
  return null;
}

function show() {
  const fragment = location.hash.slice(1);
  const content = viewAt(Object.fromEntries(new URLSearchParams(fragment)));
  const view = document.getElementById("view");
  view.replaceChildren();
  fill(view, {}, content ?? []);
  view.hidden = !content;
  document.getElementById("overview").hidden = Boolean(content);
  const start = content ? view.querySelector("h1") : document.getElementById(fragment);
  document.title = content ? `${start.textContent} - Resharding conformance` : "Resharding conformance";
  if (content || fragment === "top") window.scrollTo(0, 0);
  else start?.scrollIntoView();
  start?.focus({ preventScroll: true });
}

window.addEventListener("hashchange", show);
show();
