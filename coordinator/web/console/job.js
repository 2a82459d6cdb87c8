// One job: its progress while it runs, and then its result and files.

import { createElement, setChildren } from "../dom.js";
import { renderResult } from "../result.js";
import { callApi } from "./api.js";
import {
  createErrorHandler,
  formatCount,
  formatSentence,
  hasEnded,
  renderActionButton,
  renderBadge,
  renderErrorElement,
  renderNotice,
  renderOptions,
  renderTimestamp,
} from "./parts.js";
import { ProgressView, watchJob } from "./progress.js";

/** @type {Record<string, string>} */
const FILE_DESCRIPTIONS = {
  csv: "A table",
  geojson: "A map layer, for a GIS",
  html: "This result in one file, which opens offline and can be mailed",
  json: "Parameters, figures and sites, for programs",
};

/**
 * @param {Job} job
 * @param {HTMLElement} errorElement
 */
export function renderCancelButton({ job }, errorElement) {
  return renderActionButton("Cancel job", errorElement, () =>
    callApi(`jobs/${job}/cancel`, { method: "POST" }),
  );
}

/**
 * Loads and renders the report of a job that has ended, or the reason that it has none.
 * @param {Job} job
 * @param {ViewContext} visit
 * @returns {Promise<{ element: HTMLElement, report?: ResultReport }>}
 */
export async function loadJobResult({ job, state, message, files, withheld }, { session, signal }) {
  const renderNoResult = (/** @type {string} */ title, /** @type {unknown} */ reason) => ({
    element: renderNotice("h2", title, createElement("p", {}, formatSentence(reason))),
  });
  if (withheld)
    return renderNoResult("This job is a reveal", "only the operator who submitted it can see it");
  if (state === "failed") return renderNoResult("The job failed", message);
  if (state === "cancelled") return renderNoResult("There is no result", message);
  if (files.length === 0) return renderNoResult("The result has been discarded or has expired", message);
  try {
    /** @type {ResultReport} */
    const report = await callApi(`jobs/${job}/report`, { signal });
    return { element: renderResult(report, session.tiles), report };
  } catch (error) {
    return renderNoResult("The result cannot be shown", error);
  }
}

/** @param {Job} job */
function renderFileList({ job, files }) {
  const errorElement = renderErrorElement();
  const renderFile = (/** @type {string} */ name) => {
    const button = renderActionButton(name, errorElement, async () => {
      /** @type {{ url: string }} */
      const { url } = await callApi(`jobs/${job}/files/${encodeURIComponent(name)}/ticket`, {
        method: "POST",
      });
      createElement("a", { href: url, download: name }).click();
    });
    return createElement(
      "li",
      {},
      button,
      createElement("span", { class: "quiet" }, FILE_DESCRIPTIONS[name.split(".").pop() ?? ""]),
    );
  };
  return createElement(
    "section",
    { class: "card" },
    createElement("ul", { class: "files" }, files.map(renderFile)),
    errorElement,
  );
}

/**
 * Shows one of several panels at a time.
 * @param {[string, HTMLElement][]} panels
 */
function renderTabs(panels) {
  const selectTab = (/** @type {number} */ selectedIndex) => {
    panels.forEach(([, panel], index) => {
      panel.hidden = index !== selectedIndex;
      buttons[index].ariaPressed = String(index === selectedIndex);
    });
  };
  const buttons = panels.map(([label], index) =>
    createElement("button", { type: "button", onclick: () => selectTab(index) }, label),
  );
  selectTab(0);
  return [createElement("div", { class: "tabs sheets" }, buttons), ...panels.map(([, panel]) => panel)];
}

/**
 * @param {Job} job
 * @param {HTMLElement} errorElement
 */
function renderJobHeader(job, errorElement) {
  const rerunLink =
    job.options && createElement("a", { class: "button", href: `#/again/${job.job}` }, "Run again…");
  return [
    createElement(
      "div",
      {},
      createElement(
        "div",
        { class: "titled" },
        createElement("h1", {}, `Job ${job.job} · ${job.stage}`),
        createElement("span", { role: "status" }, renderBadge(job.state)),
      ),
      createElement(
        "div",
        { class: "words quiet" },
        createElement(
          "span",
          {},
          `By ${job.operator}, `,
          renderTimestamp(job.submitted),
          `, on ${formatCount(job.sites.length, "site")}`,
        ),
        renderOptions(job.options ?? {}),
      ),
    ),
    createElement(
      "div",
      { class: "actions" },
      hasEnded(job) ? rerunLink : renderCancelButton(job, errorElement),
    ),
  ];
}

/**
 * @param {ViewContext} context
 * @param {string} jobId
 */
export async function renderJobView(context, jobId) {
  /** @type {Job} */
  const initialJob = await callApi(`jobs/${jobId}`, { signal: context.signal });
  const errorElement = renderErrorElement();
  const progress = new ProgressView(initialJob, context.signal);
  const head = createElement(
    "header",
    { class: "page-head job-head" },
    renderJobHeader(initialJob, errorElement),
  );
  const body = createElement("div", { class: "stack" }, progress.element);
  let { state } = initialJob;
  const updateJob = (/** @type {Job} */ job) => {
    if (job.state !== state) setChildren(head, renderJobHeader(job, errorElement));
    state = job.state;
    progress.showJob(job);
  };
  const showResult = async (/** @type {Job} */ job) => {
    const { element } = await loadJobResult(job, context);
    if (job.files.length === 0) return body.prepend(element);
    setChildren(
      body,
      renderTabs([
        ["Result", element],
        ["Rounds", progress.element],
        ["Downloads", renderFileList(job)],
      ]),
    );
  };
  const finished = watchJob(initialJob, context.signal, updateJob)
    .then(showResult)
    .catch(createErrorHandler(errorElement, context.signal));
  if (hasEnded(initialJob)) await finished;
  return createElement("div", {}, head, errorElement, body);
}
