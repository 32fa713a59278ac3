// An open task: what it asks, and the baseline's attempts beside this run's.
const ATTEMPTS_AT_ONCE = 20;

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = JSON.stringify(keyOf(item));
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()];
}

// Attempts are alike when they took the same tools and their checks ended the same way.
function alike(side, order) {
  const kind = ({ status, reason, checks, tools }) => [status, reason, tools, checks.map(([, title]) => title)];
  const rank = ([{ status }]) => order.indexOf(status);
  return grouped(attemptsOf(side), kind).sort((a, b) => rank(a) - rank(b) || b.length - a.length);
}

const wordsOf = (text) => text.match(/\S+\s*|\s+/g) ?? [];

function firstDifference(passing, failing) {
  if (passing?.status !== "passed" || failing?.status !== "failed") return {};
  const parting = (old, now) => {
    const index = (old.length > now.length ? old : now).findIndex((_, at) => old[at]?.trim() !== now[at]?.trim());
    return index < 0 ? undefined : index;
  };
  const tool = parting(passing.tools, failing.tools);
  if (tool !== undefined) return { tool };
  // It failed at one step, and the passing attempt's answer may be to another.
  if (failing.caption) return {};
  return { word: parting(wordsOf(passing.answer), wordsOf(failing.answer)) };
}

function marked(pieces, at, end) {
  const all = at === pieces.length ? [...pieces, end] : pieces;
  return all.map((piece, index) => (index === at ? element("mark", { title: "The first difference" }, piece) : piece));
}

function answerAndChecks({ checks, caption, answer, trace }, difference = {}) {
  const items = checks.map(([failed, title, reason]) =>
    element("li", { class: failed ? "failed" : "" }, title, reason && `: ${reason}`),
  );
  return [
    element("ul", {}, ...items),
    answer && caption && element("small", {}, caption),
    answer && element("blockquote", {}, ...marked(wordsOf(answer), difference.word, " (ends)")),
    trace && element("a", { href: trace, rel: "noreferrer" }, "Trace"),
  ];
}

// Draws its body when it is first opened, since a task may have thousands of attempts.
function fold(summary, body) {
  const node = element("details", {}, element("summary", {}, summary));
  node.addEventListener("toggle", () => fill(node, {}, body()), { once: true });
  return node;
}

function inBatches(items, draw) {
  const rest = items.slice(ATTEMPTS_AT_ONCE);
  const more = rest.length > 0 && fold(`${rest.length} more`, () => inBatches(rest, draw));
  return [...items.slice(0, ATTEMPTS_AT_ONCE).map(draw), more];
}

function card(attempts, difference = {}) {
  const [[first], ...others] = grouped(attempts, ({ answer, checks }) => [answer, checks]);
  const tools = between(marked(first.tools, difference.tool, first.tools.length ? "(stops)" : "none"), " → ");
  const title = attempts.length > 1 ? ` ${first.status} ×${attempts.length}` : ` ${first.status}`;
  const other = ([attempt]) => element("div", { class: "other" }, ...answerAndChecks(attempt));
  return element(
    "article",
    {},
    element("h4", {}, square(first.status), title, element("span", { class: "quiet" }, first.facts)),
    first.reason && element("p", {}, first.reason),
    tools.length > 0 && element("p", {}, "Tools: ", element("code", {}, ...tools)),
    ...answerAndChecks(first, difference),
    others.length > 0 && fold(`Worded differently (${others.length})`, () => inBatches(others, other)),
  );
}

function sides(task) {
  const kinds = {
    base: alike(task.base, ["passed", "failed", "error"]),
    candidate: alike(task.candidate, ["failed", "error", "passed"]),
  };
  const difference = firstDifference(kinds.base[0]?.[0], kinds.candidate[0]?.[0]);
  const column = ([side, title]) =>
    element(
      "div",
      {},
      element("h3", {}, title, task[side]?.model && ` · ${task[side].model}`),
      !kinds[side].length && element("p", { class: "quiet" }, "No attempts."),
      ...inBatches(kinds[side], (attempts) => card(attempts, attempts === kinds[side][0] ? difference : {})),
    );
  return element("div", { class: "sides" }, ...Object.entries(SIDES).map(column));
}

function conversationSteps(steps) {
  const entry = ([style, title, text]) =>
    element("div", { class: `entry ${style}` }, element("strong", {}, title), text && element("pre", {}, text));
  return steps.map(({ entries, failures, cut }, index) => {
    const title = (steps.length > 1 ? `Step ${index + 1}` : "The conversation") + (failures.length ? ": failed" : "");
    return element(
      "section",
      { class: failures.length ? "step failed" : "step" },
      element("h4", {}, title),
      ...entries.map(entry),
      cut && element("p", { class: "quiet" }, "The rest is too long for this page."),
      element("ul", {}, ...failures.map((reason) => element("li", { class: "failed" }, `✗ ${reason}`))),
    );
  });
}

function detailRow(task) {
  const { description, inputs = [], conversation } = task.details ?? {};
  const labelled = (label, node) => [element("dt", {}, label), element("dd", {}, node)];
  const facts = [
    description && labelled("Description", description),
    task.file && labelled("File", element("code", {}, task.file)),
    ...inputs.map((input, index) =>
      labelled(inputs.length > 1 ? `Input ${index + 1}` : "Input", element("blockquote", {}, input)),
    ),
    task.rerun && labelled("Rerun", element("code", {}, task.rerun)),
  ];
  const cell = element(
    "td",
    { colspan: 8 },
    element("dl", {}, ...facts.flat()),
    sides(task),
    conversation && fold("A failing conversation, in full", () => conversationSteps(conversation)),
  );
  return element("tr", { class: "detail" }, cell);
}
