// The queue and the history, newest first.

import { createElement, setChildren } from "../dom.js";
import { callApi, pollForChanges } from "./api.js";
import { renderStageCards } from "./form.js";
import {
  createErrorHandler,
  formatElapsed,
  formatSentence,
  hasEnded,
  renderActionButton,
  renderBadge,
  renderErrorElement,
  renderOptions,
  renderPageHeader,
  renderTimestamp,
} from "./parts.js";

const JOBS_PER_PAGE = 100;
const HEADINGS = ["Compare", "Job", "State", "Outcome and options", "Operator", "Submitted", "Took"];

/**
 * @param {ListedJob} job
 * @param {HTMLInputElement} checkbox
 */
function renderJobRow(job, checkbox) {
  return createElement(
    "tr",
    {},
    createElement("td", {}, checkbox),
    createElement("td", {}, createElement("a", { href: `#/jobs/${job.job}` }, `${job.job} · ${job.stage}`)),
    createElement("td", {}, renderBadge(job.state)),
    createElement(
      "td",
      { class: "outcome" },
      job.message && formatSentence(job.message),
      createElement("div", { class: "words" }, renderOptions(job.options ?? {})),
    ),
    createElement("td", { class: "detail" }, job.operator),
    createElement("td", { class: "detail" }, renderTimestamp(job.submitted)),
    createElement("td", { class: "detail number" }, hasEnded(job) && formatElapsed(job)),
  );
}

/** @param {ViewContext} visit */
export async function renderHistoryView({ signal }) {
  let requestedCount = JOBS_PER_PAGE;
  const getPath = () => `jobs?last=${requestedCount}`;
  /** @type {ListedJob[]} */
  const initialJobs = await callApi(getPath(), { signal });
  if (initialJobs.length === 0) {
    return createElement(
      "div",
      {},
      renderPageHeader("No jobs yet", "Choose what to look for."),
      renderStageCards(await callApi("stages", { signal })),
    );
  }

  /** @type {Set<number>} */
  const selectedJobs = new Set();
  /** @type {Map<number, { json: string, row: HTMLTableRowElement }>} */
  const rows = new Map();
  const body = createElement("tbody");
  const errorElement = renderErrorElement();
  const onclick = () => location.assign(`#/compare/${[...selectedJobs].sort((a, b) => a - b).join("/")}`);
  const compareButton = createElement("button", { type: "button", disabled: true, onclick }, "Compare two");
  const renderCheckbox = (/** @type {number} */ job) => {
    const onchange = () => {
      if (!selectedJobs.delete(job)) selectedJobs.add(job);
      compareButton.disabled = selectedJobs.size !== 2;
    };
    return createElement("input", {
      type: "checkbox",
      "aria-label": `Compare job ${job}`,
      checked: selectedJobs.has(job),
      onchange,
    });
  };
  // Only the rows that have changed are replaced, so that the others keep the keyboard's focus.
  const showJobs = (/** @type {ListedJob[]} */ jobs) => {
    /** @type {HTMLElement | null} */
    let nextRow = null;
    for (const job of jobs) {
      const json = JSON.stringify(job);
      const cached = rows.get(job.job);
      const row = cached?.json === json ? cached.row : renderJobRow(job, renderCheckbox(job.job));
      if (row !== cached?.row) {
        cached?.row.remove();
        body.insertBefore(row, nextRow);
      }
      rows.set(job.job, { json, row });
      nextRow = row;
    }
    loadOlderButton.hidden = jobs[0].job === 1;
  };
  const loadOlderButton = renderActionButton("Show older jobs", errorElement, async () => {
    requestedCount = rows.size + JOBS_PER_PAGE;
    /** @type {ListedJob[]} */
    const jobs = await callApi(getPath(), { signal });
    rows.clear();
    setChildren(body);
    showJobs(jobs);
  });
  showJobs(initialJobs);
  pollForChanges(getPath, signal, initialJobs, showJobs).catch(createErrorHandler(errorElement, signal));

  const headings = HEADINGS.map((text) =>
    createElement("th", { scope: "col", class: text === "Took" && "number" }, text),
  );
  const table = createElement(
    "table",
    { class: "history" },
    createElement("thead", {}, createElement("tr", {}, headings)),
    body,
  );
  const newJobLink = createElement("a", { class: "button primary", href: "#/new" }, "New job");
  return createElement(
    "div",
    { class: "stack" },
    renderPageHeader("Jobs", "They run one at a time, in order.", compareButton, newJobLink),
    errorElement,
    createElement("div", { class: "card flush scroll" }, table),
    loadOlderButton,
  );
}
