// The views that an address opens: a case, a list of cases, and the table of features.
// Written out, they would take tens of megabytes. Text enters the page only as text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const SVG = "http://www.w3.org/2000/svg";
// These are in pixels: the largest drawing, the largest element, the smallest tile that gets a label, and one character.
const DRAWING = { height: 160, width: 240, element: 28, labelled: 14, character: 7 };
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

/** Names a tile's ranks in the room that it has. "0+3" stands for rank 0 and three others. */
function rankLabel(ranks, width) {
  const all = ranks.join(",");
  return all.length * DRAWING.character <= width || ranks.length < 2 ? all : `${ranks[0]}+${ranks.length - 1}`;
}

/** Draws one map of a tensor. Each layer is a kind of tile ("shard", "overlap" or "wrong") with its tiles. */
function drawing(title, picture, layers, leftOut) {
  const [rows, columns] = picture.size.map((length) => Math.max(length, 1));
  const down = Math.min(DRAWING.height / rows, DRAWING.element);
  const across = Math.min(DRAWING.width / columns, DRAWING.element);
  const whole = { width: columns * across, height: rows * down };
  const margin = DRAWING.labelled;
  // Padding, and a damaged case's region, may reach far outside the tensor.
  const box = (row, column, rowCount, columnCount) => {
    const x = Math.max(Math.min(column * across, whole.width), -margin);
    const y = Math.max(Math.min(row * down, whole.height), -margin);
    const width = Math.max(Math.min((column + columnCount) * across, whole.width + margin) - x, 2);
    const height = Math.max(Math.min((row + rowCount) * down, whole.height + margin) - y, 2);
    return { x, y, width, height };
  };
  const shapes = [];
  const outlines = [];
  for (const [kind, tiles] of Object.entries(layers)) {
    for (const [ranks, [row, column], [rowCount, columnCount], padding] of tiles) {
      const place = box(row, column, rowCount, columnCount);
      const isShard = kind === "shard";
      const style = isShard ? `rank-${(ranks[0] ?? 0) % RANK_COLOURS}` : kind;
      const tip = isShard ? `${ranks.length > 1 ? "Ranks" : "Rank"} ${ranks.join(", ")}` : kind;
      shapes.push(svg("rect", { class: style, ...place }, svg("title", {}, tip)));
      if (kind !== "overlap" && Math.min(place.width, place.height) >= DRAWING.labelled) {
        const centre = { x: place.x + place.width / 2, y: place.y + place.height / 2 };
        shapes.push(svg("text", centre, isShard ? rankLabel(ranks, place.width) : "×"));
      }
      if (padding) {
        const [[above, left], [below, right]] = padding;
        const padded = box(row - above, column - left, above + rowCount + below, left + columnCount + right);
        outlines.push(svg("rect", { class: "padding", ...padded }));
      }
    }
  }
  const frame = { width: whole.width + 2 * margin, height: whole.height + 2 * margin };
  const viewBox = `${-margin} ${-margin} ${frame.width} ${frame.height}`;
  const label = `${title}: ${counted(Object.values(layers)[0].length + leftOut, "region")}`;
  const image = svg(
    "svg",
    { ...frame, viewBox, role: "img", "aria-label": label },
    svg("rect", { class: "whole", ...whole }),
    shapes,
    outlines,
  );
  const remark = leftOut > 0 && html("small", {}, `${counted(leftOut, "more shard")} not drawn`);
  return html("figure", {}, html("figcaption", {}, title), image, remark);
}

/** Returns the sentences that explain the marks which a picture has. */
function drawingKey(picture) {
  const shards = [...picture.source, ...picture.target];
  return [
    shards.some(([ranks]) => ranks.length > 1) &&
      "A tile with several ranks is replicated, or is cut on an axis that is not shown.",
    shards.some((tile) => tile[3]) && "A dashed outline shows a shard with its padding.",
    picture.overlaps.length > 0 && "A red patch with a thick outline is covered by two shards.",
  ].filter(Boolean);
}

function drawings(index) {
  const picture = data.pictures[index];
  if (!picture) return [];
  const [sourceLeftOut, targetLeftOut] = picture.left_out;
  return [
    html("p", { class: "note" }, [`The tensor ${picture.caption}.`, ...drawingKey(picture)].join(" ")),
    html(
      "div",
      { class: "drawings" },
      drawing("Source ranks", picture, { shard: picture.source, overlap: picture.overlaps }, sourceLeftOut),
      picture.target.length > 0 && drawing("Target ranks", picture, { shard: picture.target }, targetLeftOut),
      picture.wrong.length > 0 && drawing("Wrong", picture, { wrong: picture.wrong }, 0),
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

function commandWithCopyButton(line) {
  const command = html("pre", { class: "command" }, line);
  const button = html("button", { type: "button", "aria-live": "polite" }, "Copy");
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(command);
    try {
      await navigator.clipboard.writeText(line);
      button.textContent = "Copied";
    } catch {
      // A page that is served without TLS has no clipboard. The line is selected, for the reader to copy.
      button.textContent = "Selected";
    }
  });
  return html("div", { class: "rerun" }, command, button);
}

function layoutOf(run, testCase) {
  return testCase.layouts[data.runs.indexOf(run)];
}

function resultSection(run, testCase, layoutAbove) {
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
    drawings(result.picture ?? (layoutOf(run, testCase) === layoutAbove ? null : layoutOf(run, testCase))),
    html("small", {}, "To run it again:"),
    commandWithCopyButton(rerunLine(run, testCase)),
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
  // The first run is the one that the reader chose, or else the worst. Its layout is of the tensor that failed.
  const layout = runs.map((run) => layoutOf(run, testCase)).find((index) => index !== null);
  return [
    heading(id),
    html("p", {}, [input, testCase.description].join(" ")),
    html("p", {}, labelsOf(testCase).map((feature, at) => [at > 0 && ", ", link({ feature }, feature)])),
    drawings(layout),
    runs.map((run) => resultSection(run, testCase, layout)),
  ];
}

function isListed(testCase, run, address) {
  if (address.feature && !labelsOf(testCase).includes(address.feature)) return false;
  if (address.architecture && testCase.architecture !== address.architecture) return false;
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

/** Returns a test of a text against a filter. Every word must occur, "-word" must not, and "*" matches anything. */
function filterOf(query) {
  const words = query.toLowerCase().split(/\s+/).filter((word) => word && word !== "-");
  const occurs = (word, text) => {
    let position = 0;
    return word.split("*").every((part) => {
      const found = text.indexOf(part, position);
      position = found + part.length;
      return found >= 0;
    });
  };
  return (text) => words.every((word) => (word.startsWith("-") ? !occurs(word.slice(1), text) : occurs(word, text)));
}

function listView(run, address) {
  const cases = data.cases.filter((testCase) => isListed(testCase, run, address));
  if (run) {
    const order = (testCase) => data.categories.indexOf(categoryOf(resultOf(run, testCase).category));
    cases.sort((a, b) => order(a) - order(b));
  }
  const cause = run?.causes[address.cause];
  const category = categoryOf(address.category);
  const title = [run?.label, category?.label, cause?.title, address.feature, address.architecture]
    .filter(Boolean)
    .join(": ");
  const items = cases.map((testCase) => listItem(testCase, run));
  const texts = cases.map((testCase, at) =>
    [...items[at].childNodes].map((node) => node.textContent).concat(labelsOf(testCase)).join(" ").toLowerCase(),
  );
  const count = html("p", { role: "status" });
  const search = html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter these cases" });
  const applyFilter = () => {
    const matches = filterOf(search.value);
    items.forEach((item, at) => (item.hidden = !matches(texts[at])));
    count.textContent = counted(items.filter((item) => !item.hidden).length, "case");
  };
  search.value = address.filter ?? "";
  applyFilter();
  search.addEventListener("input", () => {
    applyFilter();
    const filtered = new URLSearchParams({ ...address, filter: search.value });
    if (!search.value) filtered.delete("filter");
    history.replaceState(history.state, "", `#${filtered}`);
  });
  return [
    heading(title || "All cases"),
    category && html("p", {}, category.meaning),
    cause?.link && html("p", {}, html("a", { href: cause.link }, "Its entry and reproduction")),
    search,
    html("small", {}, "Words match ids, features and results. All must match; -word leaves out, and * is any text."),
    count,
    html("ul", { class: "cases" }, items),
  ];
}

/** Counts these cases by what happened to them. The cell has the colour of the worst. */
function matrixCell(run, cases, address) {
  const results = cases.map((testCase) => resultOf(run, testCase)).filter(Boolean);
  const size = (category) => results.filter((result) => result.category === category.key).length;
  const present = data.categories.filter(size);
  if (present.length === 0) return html("td", { class: "zero" }, "not run");
  const style = present.length === 1 && present[0].key === "passed" ? "all-passed" : present[0].key;
  const lines = present.map((category) => html("span", {}, `${size(category)} ${category.short} `));
  return html("td", { class: style }, link({ run: run.key, ...address }, lines));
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
    html("p", {}, "A cell counts the results of the cases with that feature, and opens to those cases."),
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
  if (run || "feature" in address || "architecture" in address || "cases" in address) return listView(run, address);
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
  if (history.state?.position) return restorePosition(history.state.position);
  if (content || fragment === "top") window.scrollTo(0, 0);
  else start?.scrollIntoView();
  start?.focus({ preventScroll: true });
}

function controls() {
  return [...document.querySelectorAll("a, input, button")];
}

function scrollingTables() {
  return [...document.querySelectorAll(".scroll")];
}

/** Notes where the reader is in this entry of the history, so that Back can return there. */
function savePosition(focused) {
  const position = {
    top: window.scrollY,
    tables: scrollingTables().map((table) => [table.scrollLeft, table.scrollTop]),
    focus: controls().indexOf(focused),
  };
  history.replaceState({ position }, "");
}

function restorePosition(position) {
  controls()[position.focus]?.focus({ preventScroll: true });
  scrollingTables().forEach((table, at) => table.scrollTo(...(position.tables[at] ?? [0, 0])));
  window.scrollTo(0, position.top);
}

// A view is built anew each time, so the browser cannot restore a position in it.
history.scrollRestoration = "manual";
document.addEventListener("click", (event) => {
  const followed = event.target.closest("a");
  if (followed) savePosition(followed);
});
document.addEventListener("scrollend", () => savePosition(document.activeElement), { capture: true });
window.addEventListener("hashchange", show);
show();
