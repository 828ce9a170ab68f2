// The report's script. report.html includes it, and calls these functions with the study's data.

function drawFigures(plots) {
  const options = { responsive: true, displayModeBar: false };
  plots.forEach((plot, index) => {
    Plotly.newPlot(`figure-${index}`, plot.data, plot.layout, options);
  });
}

// Makes the button above the diff copy it. A report without a diff has no such button.
function enableCopying(diff) {
  const button = document.getElementById("copy");
  button?.addEventListener("click", async () => {
    await navigator.clipboard.writeText(diff);
    button.textContent = "Copied";
  });
}

// Makes a click on a column's header sort the trials by it. A second click reverses the order.
function enableSorting() {
  const headers = document.querySelectorAll("#trials th");
  headers.forEach((header, column) => {
    header.addEventListener("click", () => {
      const order = header.ariaSort === "ascending" ? "descending" : "ascending";
      for (const other of headers) {
        other.ariaSort = null;
      }
      header.ariaSort = order;
      sortTrials(column, order);
    });
  });
}

// Sorts the table by one column. Rows whose cell is empty come last in either order.
function sortTrials(column, order) {
  const body = document.querySelector("#trials tbody");
  const textOf = (row) => row.cells[column].textContent;
  const filled = [...body.rows].filter((row) => textOf(row) !== "");
  const empty = [...body.rows].filter((row) => textOf(row) === "");
  const direction = order === "ascending" ? 1 : -1;
  filled.sort((first, second) => direction * compareCells(textOf(first), textOf(second)));
  body.append(...filled, ...empty);
}

// Compares two numbers by their value, and anything else as text.
function compareCells(first, second) {
  const difference = Number(first) - Number(second);
  return Number.isNaN(difference) ? first.localeCompare(second) : difference;
}
