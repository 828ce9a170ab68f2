// Sorts and filters the table of trials. The reader's choices outlast an update of the page.

const MORE_ROWS = 200;
const tableChoices = { sortedBy: null, isAscending: true, state: "", extraRows: 0 };

document.addEventListener("click", ({ target }) => {
  if ("sort" in target.dataset) {
    const isSameColumn = tableChoices.sortedBy === target.textContent;
    tableChoices.isAscending = isSameColumn ? !tableChoices.isAscending : true;
    tableChoices.sortedBy = target.textContent;
  } else if ("filter" in target.dataset) {
    tableChoices.state = target.dataset.filter;
  } else if (target.id === "more") {
    tableChoices.extraRows += MORE_ROWS;
  } else {
    return;
  }
  arrangeTable();
});
document.addEventListener("page-updated", arrangeTable);

function arrangeTable() {
  const table = document.querySelector("#trials table");
  if (table) {
    sortRows(table);
    showChosenRows(table);
  }
}

// Sorts by the chosen column. Rows whose cell is empty come last in either order.
function sortRows(table) {
  const headers = [...table.tHead.rows[0].cells];
  const column = headers.findIndex((header) => header.textContent === tableChoices.sortedBy);
  if (column < 0) {
    return;
  }
  headers.forEach((header) => (header.ariaSort = null));
  headers[column].ariaSort = tableChoices.isAscending ? "ascending" : "descending";

  const body = table.tBodies[0];
  const cells = [...body.rows].map((row) => row.cells[column]);
  const filled = cells.filter((cell) => cell.textContent !== "");
  const empty = cells.filter((cell) => cell.textContent === "");
  const direction = tableChoices.isAscending ? 1 : -1;
  filled.sort((first, second) => direction * compareCells(first, second));
  body.replaceChildren(...[...filled, ...empty].map((cell) => cell.parentElement));
}

// Compares two numbers by their exact value, and anything else as text.
function compareCells(first, second) {
  const difference = first.dataset.number - second.dataset.number;
  return Number.isNaN(difference) ? first.textContent.localeCompare(second.textContent) : difference;
}

// Shows the first rows that have the chosen state, and the winner wherever it lies among them.
function showChosenRows(table) {
  const filters = [...document.querySelectorAll("[data-filter]")];
  const isOffered = filters.some((button) => button.dataset.filter === tableChoices.state);
  const state = isOffered ? tableChoices.state : "";
  filters.forEach((button) => (button.ariaPressed = button.dataset.filter === state));

  const limit = Number(table.dataset.rowsAtFirst) + tableChoices.extraRows;
  let matching = 0;
  for (const row of [...table.tBodies[0].rows]) {
    const matches = state === "" || row.dataset.state === state;
    matching += matches ? 1 : 0;
    row.hidden = !matches || (matching > limit && !row.classList.contains("winner"));
  }
  document.getElementById("more").hidden = matching <= limit;
}
