// The baseline's trend. A dot's figures are shown above the plot on hover, on touch and by the arrow keys.
function followTrend(plot) {
  const dots = [...plot.querySelectorAll("circle")];
  let chosen = dots.length - 1;

  function choose(index) {
    dots[chosen].classList.remove("chosen");
    chosen = Math.min(Math.max(index, 0), dots.length - 1);
    dots[chosen].classList.add("chosen");
    byId("history-figures").textContent = dots[chosen].textContent;
  }

  // The nearest dot is taken, since a finger cannot hit a small one.
  plot.onpointerdown = plot.onpointermove = (event) => {
    const { left, width } = plot.getBoundingClientRect();
    choose(Math.round(((event.clientX - left) / width) * (dots.length - 1)));
  };
  plot.onkeydown = (event) => {
    const index = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: dots.length - 1 }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    choose(index);
  };
  choose(chosen);
}

if (byId("history")) followTrend(byId("history"));
