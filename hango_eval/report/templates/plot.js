// The rows of the table as dots on three scales. Positions are percentages, so that any width will do.
const PLOTTED_COLUMNS = [0, 4, 5];

function shape(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function scaleTop(column, shown) {
  const highest = Math.max(0, ...shown.flatMap((task) => Object.keys(SIDES).map((side) => task[side]?.values[column] ?? 0)));
  if (!column || !highest) return 1;
  const power = 10 ** Math.floor(Math.log10(highest));
  return [1, 2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= highest) ?? highest;
}

function track(task, column, top) {
  const at = (value) => `${(100 * value) / top}%`;
  const marks = Object.keys(SIDES).flatMap((side, index) => {
    const value = task[side]?.values[column] ?? null;
    if (value === null) return [];
    const y = hasBaseline ? 7 + index * 10 : 12;
    const [x1, x2] = column ? [] : task[side].interval.map(at);
    const dot = shape("circle", { class: side, cx: at(value), cy: y, r: 3.5 });
    return [x1 && shape("line", { class: side, x1, x2, y1: y, y2: y }), dot];
  });
  return shape("svg", { class: "track", role: "img" }, shape("title", {}, `${TITLES[column]}: ${task.cells[column][0]}`), ...marks);
}

function drawPlot(shown) {
  const tops = PLOTTED_COLUMNS.map((column) => scaleTop(column, shown));
  const titles = PLOTTED_COLUMNS.map((column, index) =>
    element("span", {}, element("strong", {}, TITLES[column]), element("small", {}, `0 to ${FORMATS[column](tops[index])}`)),
  );
  const rows = shown.map((task) => {
    const tracks = PLOTTED_COLUMNS.map((column, index) => track(task, column, tops[index]));
    return element("div", { class: task.trend }, element("span", {}, task.id), ...tracks);
  });
  byId("plot").replaceChildren(element("div", {}, element("span", {}), ...titles), ...rows);
  byId("plot").parentNode.hidden = !shown.length;
}
