// Components and formatters that several views share.

import { createElement, setChildren } from "../dom.js";
import { formatNumber, formatRounded } from "../format.js";

/** @import { Child } from "../dom.js" */

/** @type {Record<string, string>} */
const BADGE_CLASSES = {
  done: "good",
  online: "good",
  running: "busy",
  working: "busy",
  partial: "bad",
  failed: "bad",
  offline: "bad",
  away: "bad",
};

/** @param {string} state Of a job or a site. */
export function renderBadge(state) {
  return createElement("span", { class: `badge ${BADGE_CLASSES[state] ?? ""}` }, state);
}

/** @param {ListedJob} job */
export function hasEnded({ state }) {
  return state !== "queued" && state !== "running";
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function formatCount(number, noun) {
  return `${formatNumber(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} milliseconds */
export function formatDuration(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  if (milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  if (seconds < 60) return `${formatRounded(milliseconds / 1000)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

/**
 * Formats the duration of a job, or the time elapsed if it is still running.
 * @param {ListedJob} job
 */
export function formatElapsed({ started, ended }) {
  if (!started) return "";
  return formatDuration(Math.max((ended ? Date.parse(ended) : Date.now()) - Date.parse(started), 0));
}

/**
 * Renders `instant` in the browser's time zone.
 * @param {string} instant
 */
export function renderTimestamp(instant) {
  const text = new Date(instant).toLocaleString("sv", { dateStyle: "short", timeStyle: "short" });
  return createElement("time", { datetime: instant }, text);
}

/**
 * Renders `options` in command-line syntax.
 * @param {Record<string, OptionValue>} options
 */
export function renderOptions(options) {
  return Object.entries(options).flatMap(([name, value]) =>
    [value]
      .flat()
      .map((item) => createElement("code", {}, item === true ? `--${name}` : `--${name} ${item}`)),
  );
}

/**
 * Capitalizes an API error message and appends a full stop.
 * @param {unknown} error
 */
export function formatSentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
}

/**
 * Renders the placeholder of an empty or failed view.
 * @param {"h1" | "h2"} level
 * @param {string} title
 * @param {Child[]} children
 */
export function renderNotice(level, title, ...children) {
  return createElement("section", { class: "card notice" }, createElement(level, {}, title), children);
}

/**
 * @param {Child} title
 * @param {Child} description
 * @param {Child[]} actions
 */
export function renderPageHeader(title, description, ...actions) {
  const heading = createElement(
    "div",
    {},
    createElement("h1", {}, title),
    description && createElement("p", { class: "quiet" }, description),
  );
  return createElement(
    "header",
    { class: "page-head" },
    heading,
    createElement("div", { class: "actions" }, actions),
  );
}

/**
 * Renders a table in a focusable container, so that it can be scrolled by keyboard.
 * @param {string} label
 * @param {HTMLElement[]} headings
 * @param {HTMLTableSectionElement} body
 */
export function renderScrollingTable(label, headings, body) {
  const table = createElement(
    "table",
    {},
    createElement("thead", {}, createElement("tr", {}, headings)),
    body,
  );
  return createElement("div", { class: "scroll", role: "region", "aria-label": label, tabindex: 0 }, table);
}

/**
 * Renders a button that is busy while `action` runs, and shows a failure in `errorElement`.
 * @param {string} label
 * @param {HTMLElement} errorElement
 * @param {() => Promise<unknown>} action
 */
export function renderActionButton(label, errorElement, action) {
  const onclick = async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    setChildren(errorElement);
    await action().catch((error) => setChildren(errorElement, formatSentence(error)));
    button.ariaBusy = null;
  };
  const button = createElement("button", { type: "button", onclick }, label);
  return button;
}

export function renderErrorElement() {
  return createElement("p", { class: "complaint", role: "alert" });
}

/**
 * Returns an error handler for a view's background work. Errors after `signal` is aborted are ignored.
 * @param {HTMLElement} errorElement
 * @param {AbortSignal} signal
 */
export function createErrorHandler(errorElement, signal) {
  return (/** @type {unknown} */ error) => signal.aborted || setChildren(errorElement, formatSentence(error));
}
