// Shows the verdict on each page of a study, with a link to its report.
const banner = document.body.appendChild(document.createElement("aside"));
banner.id = "verdict";
banner.style.cssText = `position: fixed; inset: auto 0 0 0; z-index: 2000; padding: 8px 16px; display: none;
  font: 14px/1.4 system-ui, sans-serif; color: #111827; border-top: 1px solid #9ca3af`;
const [advice, reason, link] = ["strong", "span", "a"].map((tag) => banner.appendChild(document.createElement(tag)));
link.textContent = "Report";

async function show() {
  const study = location.pathname.match(/studies\/(\d+)/)?.[1];
  const reply = study && (await fetch(`/studies/${study}/verdict.txt`).catch(() => null));
  banner.style.display = reply?.ok ? "block" : "none";
  if (reply?.ok) {
    const [first, ...rest] = (await reply.text()).split("\n");
    advice.textContent = `${first}. `;
    reason.textContent = `${rest.join(" ").replace(/^\w+: ./, (start) => start.at(-1).toUpperCase())} `;
    link.href = `/studies/${study}/report.html`;
    banner.style.background = rest[0].startsWith("improved") ? "#d1fae5" : "#fef3c7";
    document.body.style.paddingBottom = `${banner.offsetHeight}px`;
  }
  setTimeout(show, 2000);
}
show();

// The stock page lists our figures in no order, and last.
setInterval(() => {
  for (const plot of document.querySelectorAll('.js-plotly-plot[id*="hpo-"]')) {
    plot.closest(".MuiCard-root").parentElement.style.order = plot.layout.meta - 1000;
  }
}, 500);
