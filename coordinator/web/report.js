// Starts `report.html`.

import { renderResult } from "./result.js";

/** @type {ResultReport} */
const embeddedReport = JSON.parse(document.getElementById("report")?.textContent ?? "");
document.querySelector("main")?.replaceChildren(renderResult(embeddedReport, embeddedReport.tiles));

// The page is interactive once plotly.js, which follows this script, is parsed and the map is drawn.
addEventListener("load", () =>
  requestAnimationFrame(() => setTimeout(() => Object.assign(document.body.dataset, { ready: "true" }))),
);
