// The sites view: the state of each site, and the coverage of its records.

import { createElement, renderDefinitionList, setChildren } from "../dom.js";
import { formatCell, formatNumber } from "../format.js";
import { callApi, pollForChanges } from "./api.js";
import {
  createErrorHandler,
  formatCount,
  renderBadge,
  renderErrorElement,
  renderNotice,
  renderPageHeader,
  renderTimestamp,
} from "./parts.js";

/** @import { Child } from "../dom.js" */

/** @type {Record<string, string>} */
const RECORD_KIND_LABELS = { passes: "passes", fixes: "fixes", "planar-fixes": "fixes in planar metres" };

/** @param {string} time In the site's local time. */
function parseLocalTime(time) {
  return Date.parse(`${time}Z`);
}

/** @param {string} time */
function formatToMinute(time) {
  return formatCell(time.slice(0, 16));
}

/** @param {Site} site */
export function hasJoined({ role, state }) {
  return role === "node" && (state === "online" || state === "offline");
}

/** @param {Site} site */
export function formatRecordCount({ records, coverage }) {
  if (records === null) return "";
  return coverage
    ? `${formatNumber(records)} ${RECORD_KIND_LABELS[coverage.kind]}`
    : formatCount(records, "record");
}

/**
 * @param {Coverage} coverage
 * @param {[string, string]} span Of all sites, so that their bars can be compared.
 */
function renderTimeline({ first, last, gaps }, span) {
  const [start, end] = span.map(parseLocalTime);
  const toPercent = (/** @type {string} */ time) =>
    (100 * (parseLocalTime(time) - start)) / Math.max(end - start, 1);
  const renderInterval = (/** @type {string} */ kind, /** @type {string} */ from, /** @type {string} */ to) =>
    createElement("i", {
      class: kind,
      style: `left: min(${toPercent(from)}%, 100% - 3px); width: ${toPercent(to) - toPercent(from)}%`,
      title: `${kind === "gap" ? "No records" : "Records"} from ${formatCell(from)} to ${formatCell(to)}`,
    });
  // Drawn any wider than it is, a short gap would hide the records around it.
  const visible = gaps.filter(({ from, to }) => toPercent(to) - toPercent(from) > 0.2);
  const gapElements = visible.map(({ from, to }) => renderInterval("gap", from, to));
  return createElement(
    "div",
    { "aria-hidden": "true" },
    createElement("div", { class: "timeline" }, renderInterval("held", first, last), gapElements),
    createElement(
      "div",
      { class: "ends quiet small" },
      span.map((time) => createElement("span", {}, time.slice(0, 10))),
    ),
  );
}

/**
 * @param {Coverage} coverage
 * @returns {[string, Child][]}
 */
function describeCoverage(coverage) {
  const {
    first,
    last,
    zone,
    checkpoints,
    checkpoints_with_position: positionedCount,
    gaps,
    rejected,
    duplicates,
  } = coverage;
  const reasons = Object.entries(coverage.rejected_by_reason).map(
    ([reason, rows]) => `${reason}: ${formatNumber(rows)}`,
  );
  const formatGapLength = (/** @type {number} */ hours) =>
    hours < 48 ? formatCount(hours, "hour") : formatCount(Math.floor(hours / 24), "day");
  const positions =
    positionedCount === checkpoints ? "all" : positionedCount === 0 ? "none" : formatNumber(positionedCount);
  return [
    ["First", formatToMinute(first)],
    ["Last", formatToMinute(last)],
    ["Zone", zone],
    ["Gaps", coverage.gap_count > 0 ? formatNumber(coverage.gap_count) : "none"],
    [
      "Longest gap",
      gaps.length > 0 && `${formatGapLength(gaps[0].hours)} from ${formatToMinute(gaps[0].from)}`,
    ],
    ["Checkpoints", checkpoints > 0 && `${formatNumber(checkpoints)}, ${positions} with a position`],
    ["Rejected", rejected > 0 ? `${formatCount(rejected, "row")} (${reasons.join(", ")})` : "none"],
    ["Duplicates", duplicates > 0 && `${formatNumber(duplicates)} dropped`],
  ];
}

/**
 * @param {Site} site
 * @param {[string, string]} span
 */
function renderSiteCard(site, span) {
  const { name, role, state, via, coverage, coverage_from_job: job, last_record, last_seen } = site;
  /** @type {[string, Child][]} */
  const pairs = [
    ["Through", via],
    ["Last seen", state !== "online" && last_seen && renderTimestamp(last_seen)],
    ["Newest record", last_record !== coverage?.last && last_record && formatToMinute(last_record)],
    ...(coverage ? describeCoverage(coverage) : []),
    ["As of", job !== null && createElement("a", { href: `#/jobs/${job}` }, `job ${job}`)],
  ];
  const pendingCoverageNote = site.records ? "Its span and gaps show after a job on all its records." : "";
  const note = state === "invited" ? "It has a token, and has not joined yet." : pendingCoverageNote;
  return createElement(
    "li",
    { class: "card site" },
    createElement("div", { class: "card-head" }, createElement("h2", {}, name), renderBadge(state)),
    createElement(
      "p",
      { class: role === "relay" ? "quiet" : "amount" },
      role === "relay" ? "Relay" : formatRecordCount(site),
    ),
    site.trouble && createElement("p", { class: "complaint" }, site.trouble),
    coverage && renderTimeline(coverage, span),
    renderDefinitionList(pairs.filter(([, value]) => value)),
    !coverage && note && createElement("p", { class: "quiet small" }, note),
    site.notes.map((note) => createElement("p", { class: "advice small" }, note)),
  );
}

/** @param {Site[]} sites */
function renderSiteList(sites) {
  if (sites.length === 0) {
    const command = createElement("pre", {}, "myrmex invite NAME --data DIR");
    return [
      renderNotice(
        "h2",
        "No site has been invited yet",
        createElement("p", {}, "This prints a token for one:"),
        command,
      ),
    ];
  }
  const times = sites.flatMap(({ coverage }) => (coverage ? [coverage.first, coverage.last] : [])).sort();
  const nodes = sites.filter(hasJoined);
  const online = nodes.filter(({ state }) => state === "online").length;
  const records = nodes.reduce((sum, site) => sum + (site.records ?? 0), 0);
  const renderLegendKey = (/** @type {string} */ kind) =>
    createElement("span", { class: "timeline key" }, createElement("i", { class: kind }));
  return [
    createElement(
      "ul",
      { class: "chips" },
      createElement(
        "li",
        { class: online < nodes.length && "warning" },
        `${online} of ${formatCount(nodes.length, "site")} online`,
      ),
      createElement("li", {}, formatCount(records, "record")),
      times.length > 0 &&
        createElement(
          "li",
          {},
          renderLegendKey("held"),
          "records ",
          renderLegendKey("gap"),
          "gaps, on one axis for all sites",
        ),
    ),
    createElement(
      "ul",
      { class: "cards" },
      sites.map((site) => renderSiteCard(site, [times[0], times[times.length - 1]])),
    ),
  ];
}

/** @param {ViewContext} visit */
export async function renderSitesView({ signal }) {
  const list = createElement("div", { class: "stack" });
  const errorElement = renderErrorElement();
  const showSites = (/** @type {Site[]} */ sites) => setChildren(list, renderSiteList(sites));
  /** @type {Site[]} */
  const first = await callApi("sites", { signal });
  showSites(first);
  pollForChanges(() => "sites", signal, first, showSites).catch(createErrorHandler(errorElement, signal));
  return createElement(
    "div",
    {},
    renderPageHeader("Sites", "The times of records are on each site's own clock."),
    errorElement,
    list,
  );
}
