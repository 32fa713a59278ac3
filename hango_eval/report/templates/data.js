"use strict";
// The report's data, and the helpers that the other scripts share.
const byId = (id) => document.getElementById(id);
const { tasks, shared, hasBaseline, terms, total } = JSON.parse(byId("data").textContent);
const SIDES = hasBaseline ? { base: "Baseline", candidate: "This run" } : { candidate: "This run" };
const SIGNS = { passed: "✓", failed: "✕", error: "!" };
const TITLES = [...document.querySelectorAll("thead .figure [data-sort]")].map((button) => button.textContent);

// Text only ever reaches the page as a text node.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}
const element = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const square = (status) => element("span", { class: `attempt ${status}`, "aria-hidden": true }, SIGNS[status]);
const between = (nodes, separator) => nodes.flatMap((node, index) => (index ? [separator, node] : [node]));

function attemptsOf(side) {
  return (side?.attempts ?? []).map(([outcome, answer, facts, trace]) => {
    const [status, reason, checks, tools, caption] = shared[outcome];
    return { status, reason, checks, tools, caption, answer: shared[answer], facts, trace };
  });
}

// For totals under a filter and for the plot's axes. They follow the order of the table's columns.
const decimals = (value, most) => value.toLocaleString("en-US", { maximumFractionDigits: most });
const count = (value) => (value >= 1000 ? `${(value / 1000).toFixed(1)}k` : decimals(value, 1));
const FORMATS = [
  (rate) => `${decimals(rate * 100, rate > 0.999 || rate < 0.001 ? 3 : 1)}%`,
  (score) => score.toFixed(2),
  count,
  count,
  (cost) => `$${cost >= 1e7 || !cost ? (cost / 1e8).toFixed(2) : (cost / 1e8).toLocaleString("en-US", { maximumSignificantDigits: 2 })}`,
  (time) => (time < 1000 ? `${decimals(time, 0)}ms` : `${(time / 1000).toFixed(1)}s`),
];
