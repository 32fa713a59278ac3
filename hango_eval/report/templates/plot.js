"use strict";
const PLOT = { width: 1200, left: 250, top: 44, row: 28, panel: 270, gap: 50, idLength: 36 };
// `column` is the figure's place in the table; `unit` turns it into what the axis shows.
const PANELS = [
  { title: "Pass rate", column: 0, unit: 0.01, highest: 100, label: (value) => `${value}%` },
  { title: "Cost", column: 4, unit: 1e8, label: (value) => `$${value}` },
  { title: "Duration", column: 5, unit: 1000, label: (value) => `${value}s` },
];

function shape(tag, attributes, ...children) {
  return fill(document.createElementNS(byId("plot").namespaceURI, tag), attributes, children);
}

function roundUp(value) {
  if (!(value > 0)) return 1;
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value) ?? value;
}

function scaled(panel, index, shown) {
  const left = PLOT.left + index * (PLOT.panel + PLOT.gap);
  const values = shown.flatMap((task) => SIDES.map((side) => task[side]?.values[panel.column] ?? 0));
  const highest = panel.highest ?? roundUp(Math.max(0, ...values) / panel.unit);
  return { ...panel, left, highest, x: (value) => left + (value / panel.unit / highest) * PLOT.panel };
}

function axis(panel, height) {
  const ticks = [0, 0.5, 1].flatMap((share) => {
    const x = panel.left + share * PLOT.panel;
    const label = panel.label(Number((share * panel.highest).toPrecision(3)));
    return [
      shape("line", { class: "rule", x1: x, x2: x, y1: PLOT.top, y2: height }),
      shape("text", { x, y: PLOT.top - 8, "text-anchor": "middle" }, label),
    ];
  });
  const middle = panel.left + PLOT.panel / 2;
  return [shape("text", { class: "title", x: middle, y: 14, "text-anchor": "middle" }, panel.title), ...ticks];
}

function dots(task, panel, middle) {
  return SIDES.flatMap((side, index) => {
    const value = task[side]?.values[panel.column] ?? null;
    if (value === null) return [];
    const y = middle + (hasBaseline ? index * 10 - 5 : 0);
    const hint = shape("title", {}, `${task.id}: ${task.cells[panel.column][0]}`);
    const dot = shape("circle", { class: side, cx: panel.x(value), cy: y, r: 3.5 }, hint);
    if (panel.column || !task[side].interval) return [dot];
    const [x1, x2] = task[side].interval.map(panel.x);
    return [shape("line", { class: side, x1, x2, y1: y, y2: y }), dot];
  });
}

function drawPlot(shown) {
  const height = PLOT.top + shown.length * PLOT.row;
  const panels = PANELS.map((panel, index) => scaled(panel, index, shown));
  const top = (index) => PLOT.top + index * PLOT.row;
  const bands = shown
    .map((_, index) => shape("rect", { class: "band", y: top(index), width: PLOT.width, height: PLOT.row }))
    .filter((_, index) => index % 2 === 0);
  const rows = shown.map((task, index) => {
    const middle = top(index) + PLOT.row / 2;
    const id = task.id.length > PLOT.idLength ? `…${task.id.slice(1 - PLOT.idLength)}` : task.id;
    const label = shape("text", { x: 8, y: middle + 4 }, id);
    return shape("g", { class: task.trend }, label, ...panels.flatMap((panel) => dots(task, panel, middle)));
  });
  byId("plot").setAttribute("viewBox", `0 0 ${PLOT.width} ${height}`);
  byId("plot").replaceChildren(...bands, ...panels.flatMap((panel) => axis(panel, height)), ...rows);
}
