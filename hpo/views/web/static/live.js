// Keeps a page of the dashboard up to date. It asks for the page again, and replaces the parts
// that have changed. All parts come from one reply, so they never disagree.

const LEAST_PAUSE_MILLISECONDS = 1000;
// The pause is also this many times as long as an update took, so that watching costs little.
const PAUSE_PER_UPDATE = 9;
const MOST_PAUSE_MILLISECONDS = 20000;
const NOT_MODIFIED = 304;
const UNAUTHORIZED = 401;

const main = document.querySelector("main");
const partSources = new Map([...main.children].map((part) => [part.id, part.outerHTML]));
let pageVersion = null;

async function keepUpdating() {
  const began = performance.now();
  if (!document.hidden) {
    await update();
  }
  const pause = Math.max(PAUSE_PER_UPDATE * (performance.now() - began), LEAST_PAUSE_MILLISECONDS);
  setTimeout(keepUpdating, Math.min(pause, MOST_PAUSE_MILLISECONDS));
}

async function update() {
  let reply, text;
  try {
    reply = await fetch(location.href, { headers: { "If-None-Match": pageVersion ?? "" } });
    text = await reply.text();
  } catch {
    return warn("The dashboard is not answering. This page goes on once it does.");
  }
  if (reply.status === UNAUTHORIZED) {
    return warn(text);
  }
  warn("");
  if (reply.status !== NOT_MODIFIED) {
    pageVersion = reply.headers.get("ETag");
    show(new DOMParser().parseFromString(text, "text/html"));
  }
}

function warn(text) {
  const warning = document.getElementById("connection");
  warning.textContent = text;
  warning.hidden = text === "";
}

function show(newPage) {
  document.title = newPage.title;
  const newParts = [...newPage.querySelector("main").children];
  const idsOf = (parts) => [...parts].map((part) => part.id).join();
  if (idsOf(newParts) !== idsOf(main.children)) {
    main.replaceChildren(...newParts.map((part) => part.cloneNode()));
    partSources.clear();
  }
  for (const part of newParts) {
    const source = part.outerHTML;
    if (partSources.get(part.id) !== source) {
      partSources.set(part.id, source);
      replacePart(document.getElementById(part.id), part);
    }
  }
  document.dispatchEvent(new Event("page-updated"));
}

// Replaces one part, and keeps its drawn figures and how far its boxes are scrolled.
function replacePart(oldPart, newPart) {
  const oldBoxes = [...oldPart.querySelectorAll(".scroll")];
  const scrolled = oldBoxes.map((box) => ({ left: box.scrollLeft, top: box.scrollTop }));
  for (const oldPlot of oldPart.querySelectorAll(".plot")) {
    const newPlot = newPart.querySelector(`#${oldPlot.id}`);
    if (newPlot?.style.cssText === oldPlot.style.cssText) {
      oldPlot.dataset.figure = newPlot.dataset.figure;
      newPlot.replaceWith(oldPlot);
    } else {
      Plotly.purge(oldPlot);
    }
  }
  oldPart.replaceWith(newPart);
  newPart.querySelectorAll(".scroll").forEach((box, index) => box.scrollTo(scrolled[index]));
}

setTimeout(keepUpdating, LEAST_PAUSE_MILLISECONDS);
