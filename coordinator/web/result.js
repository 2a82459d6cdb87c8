// Renders a complete result, for both `report.html` and the console.

import { renderChart } from "./chart.js";
import { createElement, renderDefinitionList } from "./dom.js";
import { Explorer } from "./explorer.js";
import { formatNumber, toOptionPairs } from "./format.js";
import { renderFindingList, renderSentenceList } from "./panel.js";
import { TableView } from "./table.js";

/** @param {ResultReport} report */
function renderResultHeader({ stage, job, complete, records, sites, span, headlines, advice }) {
  const chipLabels = [
    job !== null && `Job ${job}`,
    `${formatNumber(records)} ${records === 1 ? "record" : "records"}`,
    `${formatNumber(sites.total)} ${sites.total === 1 ? "site" : "sites"}`,
    span && [...new Set(span.map((time) => time.slice(0, 10)))].join(" to "),
  ];
  return createElement(
    "header",
    {},
    createElement("p", { class: "quiet" }, createElement("b", { class: "brand" }, "Myrmex"), ` · ${stage}`),
    createElement("h1", {}, headlines[0]),
    createElement(
      "ul",
      { class: "chips" },
      !complete && createElement("li", { class: "warning" }, "Partial"),
      chipLabels.map((text) => text && createElement("li", {}, text)).filter(Boolean),
    ),
    advice.map((text) => createElement("p", { class: "advice" }, text)),
  );
}

/**
 * @param {string} title
 * @param {(Node | false)[]} children
 */
function renderResultSection(title, ...children) {
  return (
    children.some(Boolean) &&
    createElement("section", { class: "card" }, createElement("h2", {}, title), children)
  );
}

/**
 * Lists `values` in command-line syntax.
 * @param {Record<string, unknown>} values
 */
function renderOptionList(values) {
  const options = toOptionPairs(values).filter(([, value]) => value !== null && String(value) !== "");
  const formatOptionValue = (/** @type {unknown} */ value) =>
    typeof value === "object" ? JSON.stringify(value) : String(value);
  const list = renderDefinitionList(options.map(([name, value]) => [name, formatOptionValue(value)]));
  list.classList.add("columns");
  return options.length > 0 && list;
}

/**
 * Lists each inferred parameter as the option that overrides it, with the reason for its value.
 * @param {NonNullable<ResultReport["inferred"]>} parameters
 */
function renderInferredParameters(parameters) {
  const items = parameters.map(({ option, value, reason }) =>
    createElement("li", {}, createElement("code", {}, `--${option} ${value}`), `: ${reason}`),
  );
  return items.length > 0 && createElement("ul", { class: "sentences" }, items);
}

/**
 * @param {ResultReport} report
 * @param {string | null} tiles A tile server's URL, with {z}, {x} and {y}.
 */
export function renderResult(report, tiles) {
  const hasRows = report.tables.length > 0;
  // Without findings, the panel beside the map has the headlines.
  const headlines = hasRows && report.findings.length === 0 ? [] : report.headlines.slice(1);
  const plots = report.plots.map((plot) => createElement("div", { class: "card" }, renderChart(plot)));
  return createElement(
    "article",
    { class: "result" },
    renderResultHeader(report),
    hasRows && new Explorer(report, tiles).element,
    !hasRows &&
      report.findings.length > 0 &&
      createElement("section", { class: "panel card" }, renderFindingList(report.findings)),
    plots.length > 0 && createElement("div", { class: "plots" }, plots),
    renderResultSection("How it went", renderSentenceList([...headlines, ...report.notes])),
    renderResultSection("Inferred from the data", renderInferredParameters(report.inferred ?? [])),
    renderResultSection("Left out of this report", renderSentenceList(report.leftOut)),
    renderResultSection("Sites", new TableView(report.sites).element),
    renderResultSection("Parameters", renderOptionList({ ...report.scope, ...report.params })),
  );
}
