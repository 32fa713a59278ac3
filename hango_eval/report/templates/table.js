const PAGE_SIZE = 25;
const GRID_SIZE = 20;
const ATTEMPTS_AT_ONCE = 20;
const SIGNS = { passed: "✓", failed: "✕", error: "!" };
const SIDES = ["base", "candidate"];

const byId = (id) => document.getElementById(id);
const { tasks, shared, hasBaseline } = JSON.parse(byId("data").textContent);
const state = { page: 0, column: null, descending: false, open: new Set() };

// Text only ever reaches the page as a text node.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}
const element = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

function attemptsOf(side) {
  return (side?.attempts ?? []).map(([outcome, answer, facts, trace]) => {
    const [status, reason, checks, tools] = shared[outcome];
    return { status, reason, checks, tools, answer: shared[answer], facts, trace };
  });
}

const square = ({ status }) => element("span", { class: `attempt ${status}`, "aria-hidden": true }, SIGNS[status]);

function grid(side, title) {
  const attempts = attemptsOf(side);
  const count = (status) => attempts.filter((attempt) => attempt.status === status).length;
  const label = `${title}: ${count("passed")} passed, ${count("failed")} failed, ${count("error")} not scored`;
  const squares =
    attempts.length <= GRID_SIZE
      ? attempts.map(square)
      : Object.keys(SIGNS).filter(count).flatMap((status) => [square({ status }), `×${count(status)}\u00a0`]);
  return element("div", { class: "grid", role: "img", "aria-label": label, title: label }, ...squares);
}

function card(attempt) {
  const checks = attempt.checks.map(([failed, text]) => element("li", { class: failed ? "failed" : "" }, text));
  return element(
    "article",
    {},
    element("h4", {}, square(attempt), ` ${attempt.status}`, element("span", { class: "quiet" }, attempt.facts)),
    attempt.reason && element("p", {}, attempt.reason),
    element("ul", {}, ...checks),
    attempt.tools && element("p", {}, "Tools: ", element("code", {}, attempt.tools)),
    attempt.answer && element("blockquote", {}, attempt.answer),
    attempt.trace && element("a", { href: attempt.trace, rel: "noreferrer" }, "Trace"),
  );
}

function sideColumn(side, title) {
  const waiting = attemptsOf(side).sort((a, b) => (a.status === "passed") - (b.status === "passed"));
  const more = element("button", { type: "button" }, "More attempts");
  const column = element("div", {}, element("h3", {}, title, side?.model && ` · ${side.model}`), more);
  if (!waiting.length) more.before(element("p", { class: "quiet" }, "No attempts."));
  more.onclick = () => {
    more.before(...waiting.splice(0, ATTEMPTS_AT_ONCE).map(card));
    if (!waiting.length) more.remove();
  };
  more.onclick();
  return column;
}

function eachSide(task, show) {
  return [hasBaseline && show(task.base, "Baseline"), show(task.candidate, "This run")];
}

function detailRow(task) {
  const sides = element("div", { class: "sides" }, ...eachSide(task, sideColumn));
  return element("tr", { class: "detail" }, element("td", { colspan: 8 }, sides));
}

function taskRows(task) {
  const toggle = element("button", { type: "button", "aria-expanded": state.open.has(task) }, task.id);
  const figures = task.cells.map(([values, change], index) =>
    element("td", { class: index ? "figure" : "figure rate" }, values, element("small", {}, change)),
  );
  const row = element(
    "tr",
    { class: `task ${task.trend}` },
    element("th", { scope: "row" }, toggle, element("small", {}, task.marks)),
    element("td", {}, ...eachSide(task, grid)),
    ...figures,
  );
  toggle.onclick = () => {
    if (state.open.delete(task)) row.nextSibling.remove();
    else {
      state.open.add(task);
      row.after(detailRow(task));
    }
    toggle.setAttribute("aria-expanded", state.open.has(task));
  };
  return state.open.has(task) ? [row, detailRow(task)] : [row];
}

const folded = (text) => text.normalize("NFC").toLowerCase();

function searchText(task) {
  const reasons = attemptsOf(task.candidate).flatMap(({ reason, checks }) => [
    reason,
    ...checks.filter(([failed]) => failed).map(([, text]) => text),
  ]);
  return folded([task.id, task.marks, ...new Set(reasons)].join("\n"));
}

function sortKey(task) {
  if (state.column === "id") return task.id;
  const [before, after] = SIDES.map((side) => task[side]?.values[state.column] ?? null);
  if (byId("basis").value === "value") return after;
  return before === null || after === null ? null : after - before;
}

function chosenTasks() {
  const words = folded(byId("find").value.trim());
  const trend = byId("trend").value;
  const chosen = tasks.filter(
    (task) => (!trend || task.trend === trend) && (!words || (task.text ??= searchText(task)).includes(words)),
  );
  if (state.column === null) return chosen;
  const sign = state.descending ? -1 : 1;
  // What is unknown goes last in either direction.
  const order = ([a], [b]) => (a === null) - (b === null) || sign * ((a > b) - (a < b));
  return chosen.map((task) => [sortKey(task), task]).sort(order).map(([, task]) => task);
}

function draw(page) {
  const chosen = chosenTasks();
  const lastPage = Math.max(0, Math.ceil(chosen.length / PAGE_SIZE) - 1);
  state.page = Math.min(Math.max(page, 0), lastPage);
  const start = state.page * PAGE_SIZE;
  const shown = chosen.slice(start, start + PAGE_SIZE);
  byId("tasks").tBodies[0].replaceChildren(...shown.flatMap(taskRows));
  byId("range").textContent = shown.length
    ? `${start + 1}–${start + shown.length} of ${chosen.length}`
    : "No task matches";
  // A button that is really disabled would drop the keyboard's focus.
  byId("previous").setAttribute("aria-disabled", state.page === 0);
  byId("next").setAttribute("aria-disabled", state.page === lastPage);
  drawPlot(shown);
}

const headers = document.querySelectorAll("[data-column]");
for (const header of headers) {
  header.onclick = () => {
    state.descending = state.column === header.dataset.column && !state.descending;
    state.column = header.dataset.column;
    for (const other of headers) other.parentNode.removeAttribute("aria-sort");
    header.parentNode.setAttribute("aria-sort", state.descending ? "descending" : "ascending");
    draw(0);
  };
}
for (const id of ["find", "trend", "basis"]) byId(id).oninput = () => draw(0);
byId("previous").onclick = () => draw(state.page - 1);
byId("next").onclick = () => draw(state.page + 1);
draw(0);
