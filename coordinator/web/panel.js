// The panel beside the map: the findings, or the details of the selected row.

import { renderChart } from "./chart.js";
import { createElement, renderDefinitionList } from "./dom.js";
import { formatCell, formatName, formatNumber } from "./format.js";
import { TableView } from "./table.js";

/**
 * @param {Finding[]} findings
 * @param {(row: Finding["row"]) => (() => void) | null} createLinkHandler
 */
export function renderFindingList(findings, createLinkHandler = () => null) {
  const renderFinding = (/** @type {Finding} */ { title, details, row }) => {
    const onclick = createLinkHandler(row);
    const heading = createElement(
      "h3",
      {},
      onclick ? createElement("button", { type: "button", class: "link" }, title) : title,
    );
    return createElement(
      "li",
      { class: onclick && "pickable", onclick },
      heading,
      renderDefinitionList(details),
    );
  };
  return [
    createElement("h2", {}, "Look at these first"),
    createElement("ol", { class: "findings" }, findings.map(renderFinding)),
  ];
}

/** @param {string[]} sentences */
export function renderSentenceList(sentences) {
  const items = sentences.map((text) => createElement("li", {}, text));
  return items.length > 0 && createElement("ul", { class: "sentences" }, items);
}

/**
 * Formats the first `maxCellCount` cells of a row.
 * @param {TablePreview} table
 * @param {number} row
 * @param {number} maxCellCount
 */
export function summarizeRow({ columns, rows }, row, maxCellCount) {
  const cells = columns
    .slice(0, maxCellCount)
    .map((name, index) => [formatName(name), formatCell(rows[row].cells[index])]);
  return cells.flatMap((pair) => (pair[1] ? [pair.join(" ")] : [])).join(" · ");
}

/**
 * Returns the time series plot of the heat map cell at `position`, if there is one.
 * @param {HeatMap} heat
 * @param {Point} position
 * @returns {Plot[]}
 */
function buildCellTimePlots({ cells, frames, unit }, position) {
  const cell = cells.findIndex(([x, y]) => x === position[0] && y === position[1]);
  if (cell < 0) return [];
  const y = frames.map((frame) => frame.counts[frame.cells.indexOf(cell)] ?? 0);
  return [
    {
      title: "Over time",
      form: "bars",
      x: { title: "", scale: "time" },
      y: { title: unit, scale: "linear" },
      series: [{ x: frames.map((frame) => frame.label), y }],
    },
  ];
}

/**
 * @param {ResultReport} report
 * @param {TablePreview} table
 * @param {number} index
 * @param {() => void} onClose
 */
export function renderRowDetail(report, table, index, onClose) {
  const { cells, evidence, ...geometry } = table.rows[index];
  const finding = report.findings.find(({ row }) => row?.[0] === table.name && row[1] === index);
  /** @type {[string, string][]} */
  const columns = table.columns.map((name, column) => [formatName(name), formatCell(cells[column])]);
  // The route column is omitted, because the list of stops shows it.
  const route = geometry.stops?.map(({ name }) => name).join(" > ");
  const position = geometry.paths?.[0][0];
  const plots = [
    ...(geometry.plots ?? []),
    ...(report.heat && position ? buildCellTimePlots(report.heat, position) : []),
  ];
  const renderStop = (/** @type {{ name: string, time: string }} */ { name, time }) =>
    createElement("li", {}, createElement("span", { class: "quiet" }, time), " ", name);
  return [
    createElement(
      "div",
      { class: "panel-head" },
      createElement("h2", {}, finding?.title ?? summarizeRow(table, index, 2)),
      createElement("button", { type: "button", onclick: onClose }, "Close"),
    ),
    renderDefinitionList((finding?.details ?? columns).filter(([, text]) => text && text !== route)),
    ...plots.map(renderChart),
    geometry.stops && createElement("h3", {}, "Stops"),
    geometry.stops && createElement("ol", { class: "stops" }, geometry.stops.map(renderStop)),
    evidence && createElement("h3", {}, `Evidence: ${formatNumber(evidence.total)} records`),
    evidence && new TableView(evidence).element,
  ];
}
