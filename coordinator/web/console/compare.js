// Two jobs side by side: their parameters, their metrics, and both results.

import { createElement, setChildren } from "../dom.js";
import { formatBytes, formatName, formatNumber, formatRounded, toOptionPairs } from "../format.js";
import { callApi } from "./api.js";
import { loadJobResult, renderCancelButton } from "./job.js";
import {
  createErrorHandler,
  formatElapsed,
  hasEnded,
  renderBadge,
  renderErrorElement,
  renderPageHeader,
  renderScrollingTable,
} from "./parts.js";
import { getBytesSent, ProgressView, watchJob } from "./progress.js";

/** @typedef {Map<string, unknown>} LabelledValues */

/**
 * @param {unknown} value
 * @returns {string}
 */
function formatValue(value) {
  if (typeof value === "number") return formatNumber(value);
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (value == null || String(value) === "") return "–";
  return typeof value === "object" ? Object.values(value).map(formatValue).join(", ") : String(value);
}

/**
 * @param {Job} job
 * @returns {LabelledValues}
 */
function collectParameters({ stage, params, scope, sites }) {
  return new Map([["Stage", stage], ["Sites", sites], ...toOptionPairs({ ...params, ...scope })]);
}

/**
 * Returns the scalar values of nested metrics. Arrays are chart data and are skipped.
 * @param {object} figures
 * @returns {[string, unknown][]}
 */
function flattenMetrics(figures, prefix = "") {
  return Object.entries(figures).flatMap(([name, value]) => {
    if (Array.isArray(value)) return [];
    const label = prefix + formatName(name);
    return value instanceof Object ? flattenMetrics(value, `${label}: `) : [[label, value]];
  });
}

/**
 * @param {Job} job
 * @param {ResultReport} [report]
 * @returns {LabelledValues}
 */
function collectMetrics(job, report) {
  const figures = new Map(flattenMetrics(report?.figures ?? {}));
  const tablesWithoutMetric = (report?.tables ?? []).filter(({ name }) => !figures.has(formatName(name)));
  return new Map([
    ["records", report?.records],
    ...figures,
    ...tablesWithoutMetric.map(
      ({ name, total }) => /** @type {const} */ ([`rows of ${formatName(name)}`, total]),
    ),
    ["sent by the sites", formatBytes(getBytesSent(job))],
    ["took", formatElapsed(job)],
  ]);
}

/**
 * @param {unknown} before
 * @param {unknown} after
 */
function formatChange(before, after) {
  if (typeof before !== "number" || typeof after !== "number") return "";
  const sign = after > before ? "+" : "−";
  const size = Math.abs(after - before);
  const amount = Number.isInteger(size) ? formatNumber(size) : formatRounded(size);
  return before === 0
    ? sign + amount
    : `${sign}${amount} (${formatRounded((100 * size) / Math.abs(before))}%)`;
}

/**
 * @param {string} title
 * @param {Job[]} jobs
 * @param {LabelledValues[]} sides
 * @param {boolean} areMetrics
 */
function renderDifferences(title, jobs, sides, areMetrics) {
  const names = [...new Set(sides.flatMap((side) => [...side.keys()]))];
  const getValues = (/** @type {string} */ name) => sides.map((side) => side.get(name));
  const differing = names.filter((name) => new Set(getValues(name).map(formatValue)).size > 1);
  const cellAttributes = { class: areMetrics ? "number" : "wrap" };
  const renderRow = (/** @type {string} */ name) => {
    const [before, after] = getValues(name);
    const texts = [
      formatValue(before),
      formatValue(after),
      ...(areMetrics ? [formatChange(before, after)] : []),
    ];
    return createElement(
      "tr",
      {},
      createElement("td", { class: "wrap" }, name),
      texts.map((text) => createElement("td", cellAttributes, text)),
    );
  };
  const labels = [...jobs.map(({ job }) => `Job ${job}`), ...(areMetrics ? ["Change"] : [])];
  const headings = [
    createElement("td"),
    ...labels.map((label) => createElement("th", { scope: "col", ...cellAttributes }, label)),
  ];
  const table = renderScrollingTable(title, headings, createElement("tbody", {}, differing.map(renderRow)));
  return [
    createElement("h2", {}, `${title} that differ`),
    differing.length > 0 ? table : createElement("p", { class: "quiet" }, "None."),
  ];
}

/**
 * Creates a job's column, which shows its progress until there is a result.
 * @param {Job} initialJob
 * @param {ViewContext} context
 */
function createJobColumn(initialJob, context) {
  const state = createElement("span", { role: "status" });
  const errorElement = renderErrorElement();
  const progress = new ProgressView(initialJob, context.signal);
  const cancel = renderCancelButton(initialJob, errorElement);
  const body = createElement("div", {}, progress.element);
  const updateJob = (/** @type {Job} */ job) => {
    if (state.textContent !== job.state) setChildren(state, renderBadge(job.state));
    cancel.hidden = hasEnded(job);
    progress.showJob(job);
  };
  updateJob(initialJob);
  const figures = watchJob(initialJob, context.signal, updateJob).then(async (job) => {
    const { element, report } = await loadJobResult(job, context);
    setChildren(body, element);
    return collectMetrics(job, report);
  });
  const title = createElement(
    "h2",
    {},
    createElement("a", { href: `#/jobs/${initialJob.job}` }, `Job ${initialJob.job}`),
  );
  const element = createElement(
    "section",
    { class: "side" },
    createElement("div", { class: "titled" }, title, state, cancel),
    errorElement,
    body,
  );
  return { element, figures };
}

/**
 * @param {ViewContext} context
 * @param {string[]} jobIds
 */
export async function renderCompareView(context, ...jobIds) {
  /** @type {Job[]} */
  const jobs = await Promise.all(jobIds.map((jobId) => callApi(`jobs/${jobId}`, { signal: context.signal })));
  const columns = jobs.map((job) => createJobColumn(job, context));
  const errorElement = renderErrorElement();
  const placeholder = createElement("p", { class: "quiet" }, "They show when both jobs have ended.");
  const figures = createElement(
    "section",
    { class: "card" },
    createElement("h2", {}, "Figures that differ"),
    placeholder,
  );
  const compared = Promise.all(columns.map((column) => column.figures))
    .then((sides) => setChildren(figures, renderDifferences("Figures", jobs, sides, true)))
    .catch(createErrorHandler(errorElement, context.signal));
  if (jobs.every(hasEnded)) await compared;
  const rerunLink =
    jobs[1].options &&
    createElement("a", { class: "button", href: `#/again/${jobs[1].job}` }, `Run job ${jobs[1].job} again…`);
  return createElement(
    "div",
    { class: "stack" },
    renderPageHeader(`Job ${jobIds[0]} beside job ${jobIds[1]}`, null, rerunLink),
    errorElement,
    createElement(
      "div",
      { class: "pair differences" },
      createElement(
        "section",
        { class: "card" },
        renderDifferences("Parameters", jobs, jobs.map(collectParameters), false),
      ),
      figures,
    ),
    createElement(
      "div",
      { class: "pair" },
      columns.map((column) => column.element),
    ),
  );
}
