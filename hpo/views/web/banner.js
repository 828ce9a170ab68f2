// What opt-hpo adds to optuna-dashboard's page: a banner with the verdict and a link to the
// report, and an order for the figures. That page changes without loading again, so both poll.

const VERDICT_POLL_MS = 2000;
const FIGURE_POLL_MS = 500;
const IMPROVED_COLOUR = "#d1fae5";
const OTHER_COLOUR = "#fef3c7";
// The stock cards have the CSS order 0, and ours go before them.
const FIRST_FIGURE_ORDER = -1000;

const banner = document.body.appendChild(document.createElement("aside"));
banner.id = "verdict";
banner.style.cssText = `
  display: none;
  position: fixed;
  inset: auto 0 0 0;
  z-index: 2000;
  padding: 8px 16px;
  font: 14px/1.4 system-ui, sans-serif;
  color: #111827;
  border-top: 1px solid #9ca3af;
`;
const adviceElement = banner.appendChild(document.createElement("strong"));
const reasonElement = banner.appendChild(document.createElement("span"));
const reportLink = banner.appendChild(document.createElement("a"));
reportLink.textContent = "Report";

// Gives a study's verdict as text, or null while the server has none or cannot be reached.
async function fetchVerdict(studyId) {
  try {
    const reply = await fetch(`/studies/${studyId}/verdict.txt`);
    return reply.ok ? await reply.text() : null;
  } catch {
    return null;
  }
}

// The text's first line is the advice. The rest reads like "improved: trial 3 beats ...".
function showVerdict(studyId, text) {
  const [advice, ...lines] = text.split("\n");
  const [, verdict, reason] = lines.join(" ").match(/^(\w+): (.*)/s);
  adviceElement.textContent = `${advice}. `;
  reasonElement.textContent = `${reason[0].toUpperCase()}${reason.slice(1)} `;
  reportLink.href = `/studies/${studyId}/report.html`;
  banner.style.background = verdict === "improved" ? IMPROVED_COLOUR : OTHER_COLOUR;
  banner.style.display = "block";
  document.body.style.paddingBottom = `${banner.offsetHeight}px`;
}

// Keeps the banner up to date on each page of a study, and hides it on other pages.
async function followVerdict() {
  const studyId = location.pathname.match(/studies\/(\d+)/)?.[1];
  const text = studyId ? await fetchVerdict(studyId) : null;
  if (text) {
    showVerdict(studyId, text);
  } else {
    banner.style.display = "none";
  }
  setTimeout(followVerdict, VERDICT_POLL_MS);
}

// The stock page lists our figures last and in no order. Each has its position as `meta`.
function orderFigures() {
  for (const plot of document.querySelectorAll('.js-plotly-plot[id*="hpo-"]')) {
    const gridCell = plot.closest(".MuiCard-root").parentElement;
    gridCell.style.order = FIRST_FIGURE_ORDER + plot.layout.meta;
  }
}

followVerdict();
setInterval(orderFigures, FIGURE_POLL_MS);
