// The table. Its whole state is in the address, so a link, a reload and Back all show the same view.
const PAGE_SIZE = 25;
const MOST_SQUARES = 10;
const FILTERS = ["find", "show", "group"];
const CONTROLS = [...FILTERS, "by"];
const naturally = new Intl.Collator("en", { numeric: true }).compare;

const current = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function address(changes) {
  const entries = Object.entries({ ...current(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries)}`;
}

function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address(changes));
  draw();
}

// A link that changes the view without scrolling the page.
function viewLink(attributes, changes, ...children) {
  const link = element("a", { ...attributes, href: address(changes) }, ...children);
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  };
  return link;
}

const folded = (text) => text.normalize("NFC").toLowerCase();

function searchText(task) {
  const attempts = [...attemptsOf(task.candidate), ...attemptsOf(task.base)];
  const said = attempts.flatMap(({ answer, tools }) => [answer, ...tools]);
  const reasons = attemptsOf(task.candidate).flatMap(({ reason, checks }) => [
    reason,
    ...checks.filter(([failed]) => failed).map(([, title, why]) => `${title}: ${why}`),
  ]);
  const { description, inputs = [], conversation } = task.details ?? {};
  const messages = (conversation ?? []).flatMap(({ entries }) => entries.map(([, , text]) => text));
  const marks = task.marks.map(([text]) => text);
  return folded([task.id, ...marks, description, ...inputs, ...new Set([...reasons, ...said]), ...messages].join("\n"));
}

function matching({ find = "", show, group }) {
  const words = folded(find.trim());
  return tasks.filter(
    (task) =>
      (!show || task.trend === show) &&
      (!group || task.groups.includes(group)) &&
      (!words || (task.text ??= searchText(task)).includes(words)),
  );
}

function ordered(chosen, { sort, order, by }) {
  const sign = order === "descending" ? -1 : 1;
  if (sort === "id") return [...chosen].sort((a, b) => sign * naturally(a.id, b.id));
  const column = [...document.querySelectorAll(".figure [data-sort]")].findIndex(({ dataset }) => dataset.sort === sort);
  if (column < 0) return chosen;
  const key = (task) => {
    const [before, after] = [task.base, task.candidate].map((side) => side?.values[column] ?? NaN);
    return by === "change" ? after - before : after;
  };
  // What is unknown goes last in either direction.
  const compare = ([a], [b]) => isNaN(a) - isNaN(b) || sign * (a - b) || 0;
  return chosen.map((task) => [key(task), task]).sort(compare).map(([, task]) => task);
}

function squares(side, title) {
  const counts = Object.keys(SIGNS).map((status, index) => [status, side?.counts[index] ?? 0]);
  const [passed, failed, errors] = counts.map(([, times]) => times);
  const label = `${title}: ${passed} passed, ${failed} failed, ${errors} not scored`;
  const drawn = counts.flatMap(([status, times]) =>
    passed + failed + errors <= MOST_SQUARES
      ? Array.from({ length: times }, () => square(status))
      : times > 0 && [square(status), `×${times}\u00a0`],
  );
  return element("div", { class: "squares", role: "img", "aria-label": label, title: label }, ...drawn);
}

function figureCells(cells) {
  return cells.map(([values, change], index) =>
    element("td", { class: index ? "figure" : "figure rate", "data-title": TITLES[index] }, values, element("small", {}, change)),
  );
}

function taskRows(task, isOpen, page, isUnfolded) {
  const attributes = { id: `task:${task.id}`, "aria-expanded": isOpen };
  // An open task decides the page and keeps its part of the list unfolded. Both must outlast it.
  const changes = { task: isOpen ? "" : task.id, page: isOpen && page > 1 && page };
  if (isUnfolded) changes.all = 1;
  const name = viewLink(attributes, changes, task.id);
  const marks = task.marks.map(([text, term]) => element("abbr", { title: terms[term] }, text));
  const row = element(
    "tr",
    { class: `task ${task.trend}` },
    element("th", { scope: "row" }, name, element("small", {}, ...between(marks, " · "))),
    element("td", { class: "attempts" }, ...Object.entries(SIDES).map(([side, title]) => squares(task[side], title))),
    ...figureCells(task.cells),
  );
  return isOpen ? [row, detailRow(task)] : [row];
}

// As in the report's own total, rates and scores are means over tasks and the rest are medians.
function totalOf(chosen) {
  const compared = chosen.filter((task) => task.inTotal);
  const counted = compared.length ? compared : chosen;
  const figure = (side, column) => {
    const valuesOf = (task) => (side === "candidate" && task.forTotal) || task[side]?.values;
    const values = counted.map((task) => valuesOf(task)?.[column] ?? null).filter((value) => value !== null);
    if (!values.length) return "–";
    values.sort((a, b) => a - b);
    const middle = [values[values.length >> 1], values[(values.length - 1) >> 1]];
    const averaged = column < 2 ? values : middle;
    return FORMATS[column](averaged.reduce((sum, value) => sum + value) / averaged.length);
  };
  const sides = compared.length ? Object.keys(SIDES) : ["candidate"];
  const cells = TITLES.map((_, column) => [sides.map((side) => figure(side, column)).join(" → "), ""]);
  return { title: `Total of these ${counted.length}`, cells };
}

function drawTotal(chosen) {
  const { title, cells } = chosen.length === tasks.length ? total : totalOf(chosen);
  const row = element("tr", {}, element("th", { scope: "row", colspan: 2 }, title), ...figureCells(cells));
  byId("tasks").tFoot.replaceChildren(...(chosen.length ? [row] : []));
}

// In a long, untouched table, the tasks with nothing to tell are folded away.
function withFold(chosen, state) {
  const quiet = chosen.filter((task) => !task.news);
  if (chosen.length <= PAGE_SIZE || !quiet.length || [...FILTERS, "sort"].some((name) => state[name])) return [chosen];
  const isOpen = Boolean(state.all) || quiet.some((task) => task.id === state.task);
  const summary = `${decimals(quiet.length, 0)} ${byId("tasks").dataset.quiet}`;
  const link = viewLink({ id: "fold", "aria-expanded": isOpen }, { all: !isOpen && 1, task: "" }, summary);
  const news = chosen.filter((task) => task.news);
  return [isOpen ? [...news, ...quiet] : news, element("tr", { class: "fold" }, element("td", { colspan: 8 }, link))];
}

function drawControls(state, page, lastPage) {
  for (const name of CONTROLS) if (byId(name).value !== (state[name] ?? "")) byId(name).value = state[name] ?? "";
  for (const button of document.querySelectorAll("[data-sort]")) {
    button.parentNode.setAttribute("aria-sort", button.dataset.sort === state.sort ? (state.order ?? "ascending") : "none");
  }
  for (const [id, target] of [["previous", page - 1], ["next", page + 1]]) {
    const exists = target >= 1 && target <= lastPage;
    // A button that is really disabled would drop the keyboard's focus.
    byId(id).setAttribute("aria-disabled", !exists);
    byId(id).onclick = () => exists && go({ page: target > 1 && target, task: "", all: byId("fold")?.ariaExpanded === "true" && 1 });
  }
}

function draw() {
  const state = current();
  const focused = document.activeElement;
  const chosen = ordered(matching(state), state);
  const [listed, foldRow] = withFold(chosen, state);
  const lastPage = Math.max(1, Math.ceil(listed.length / PAGE_SIZE));
  const open = listed.findIndex((task) => task.id === state.task);
  const wanted = open >= 0 ? Math.floor(open / PAGE_SIZE) + 1 : parseInt(state.page) || 1;
  const page = Math.min(Math.max(wanted, 1), lastPage);
  const start = (page - 1) * PAGE_SIZE;
  const shown = listed.slice(start, start + PAGE_SIZE);
  const isUnfolded = Boolean(foldRow) && listed.length === chosen.length;
  const rows = shown.map((task) => taskRows(task, task.id === state.task, page, isUnfolded));
  if (foldRow) rows.splice(shown.filter((task) => task.news).length, 0, [foldRow]);
  const hadFocus = byId("tasks").tBodies[0].contains(focused);
  byId("tasks").tBodies[0].replaceChildren(...rows.flat());
  byId("range").textContent = shown.length
    ? `${start + 1}–${start + shown.length} of ${listed.length}`
    : chosen.length ? "" : "No task matches";
  drawControls(state, page, lastPage);
  drawTotal(chosen);
  drawPlot(shown);
  if (hadFocus) (byId(focused.id) ?? byId(`task:${state.task}`) ?? byId("tasks-title")).focus();
}

// After a link, Back or a reload: bring what the address names into view.
function arrive() {
  draw();
  const state = current();
  const namesAView = [...FILTERS, "sort", "page", "all", "task"].some((name) => state[name]);
  const isInTheTable = byId("tasks").parentNode.contains(document.activeElement);
  const target = byId(`task:${state.task}`) ?? (namesAView && !isInTheTable && byId("tasks-title"));
  if (!target) return;
  target.focus({ preventScroll: true });
  target.scrollIntoView();
}

// A link to the address that is already shown raises no `hashchange`, and the browser would not move.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || link.hash !== location.hash) return;
    event.preventDefault();
    link.focus({ preventScroll: true }); // Safari leaves the focus where it was.
    arrive();
  };
}
for (const button of document.querySelectorAll("[data-sort]")) {
  button.onclick = () => {
    const { sort, order } = current();
    go({ sort: button.dataset.sort, order: sort === button.dataset.sort && !order && "descending", page: "", task: "" });
  };
}
for (const name of CONTROLS) {
  // One search is one step of the history, however many keys it takes.
  const isTyping = () => name === "find" && Boolean(current().find);
  byId(name).oninput = () => go({ [name]: byId(name).value, page: "", task: "" }, { replace: isTyping() });
}
addEventListener("hashchange", arrive);
arrive();
