// Draws each figure from the JSON that its element holds.

const drawnFrom = new WeakMap();

// Draws the figures that are new or have changed, one at a time, so that the page stays usable.
async function drawFigures() {
  for (const plot of document.querySelectorAll(".plot")) {
    await new Promise((resume) => setTimeout(resume));
    const source = plot.dataset.figure;
    if (!plot.isConnected || drawnFrom.get(plot) === source) {
      continue;
    }
    const isNew = !drawnFrom.has(plot);
    drawnFrom.set(plot, source);
    const { data, layout } = JSON.parse(source);
    await Plotly.react(plot, data, layout, { responsive: true, displayModeBar: false });
    if (isNew) {
      plot.on("plotly_click", openTrial);
    }
  }
}

// On the dashboard, a click on a trial's dot opens its page.
function openTrial({ points }) {
  const studyUrl = document.getElementById("name").dataset.url;
  const trial = points[0].customdata;
  if (studyUrl && trial !== undefined) {
    location.assign(`${studyUrl}/trials/${trial}`);
  }
}

document.addEventListener("page-updated", drawFigures);
drawFigures();
