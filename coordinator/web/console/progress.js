// A job's rounds: what each site is doing, how long it took, what it sent, and how a phase converges.

import { renderChart } from "../chart.js";
import { createElement, setChildren } from "../dom.js";
import { formatBytes, formatNumber, formatRounded } from "../format.js";
import { fetchWithRetry } from "./api.js";
import { formatDuration, formatElapsed, hasEnded, renderBadge, renderScrollingTable } from "./parts.js";

const REDRAW_MILLISECONDS = 1000;

/**
 * Calls `onChange` for each update of `job`, and returns the job once it has ended.
 * @param {Job} job
 * @param {AbortSignal} signal
 * @param {(job: Job) => void} onChange
 */
export async function watchJob(job, signal, onChange) {
  let currentJob = job;
  while (!hasEnded(currentJob)) {
    // The round before the current one may still receive its convergence value.
    const from = Math.max(currentJob.rounds.length - 2, 0);
    /** @type {Job} */
    const update = await fetchWithRetry(
      `jobs/${job.job}?after=${currentJob.version}&from_step=${from}`,
      signal,
    );
    const rounds = [...currentJob.rounds.slice(0, update.rounds[0]?.step ?? 0), ...update.rounds];
    // The job may have restarted between two responses, so its final state is fetched in full.
    currentJob = hasEnded(update) ? await fetchWithRetry(`jobs/${job.job}`, signal) : { ...update, rounds };
    onChange(currentJob);
  }
  return currentJob;
}

/** @param {SiteRound[]} sites */
function sumSiteBytes(sites) {
  return sites.reduce((sum, site) => sum + site.bytes, 0);
}

/** @param {Job} job */
export function getBytesSent({ rounds }) {
  return sumSiteBytes(rounds.flatMap((round) => round.sites));
}

/** @param {Round} round */
function formatRoundName({ phase, round }) {
  return round > 1 ? `${phase}, round ${round}` : phase;
}

/** @param {SiteRound} site */
function formatSiteProgress({ state, share, milliseconds, bytes: byteCount, tries }) {
  const attemptSuffix = tries > 1 ? `, try ${tries}` : "";
  if (state === "done") return `${formatDuration(milliseconds)} · ${formatBytes(byteCount)}${attemptSuffix}`;
  return (state === "working" ? `${Math.round(100 * share)}%` : "no answer") + attemptSuffix;
}

/** @param {Round} round */
function renderCurrentRound(round) {
  const isReducing = round.sites.every(({ state }) => state === "done");
  const renderSite = (/** @type {SiteRound} */ site) =>
    createElement(
      "li",
      {},
      createElement("span", {}, site.name),
      createElement("progress", { value: site.share, "aria-label": site.name }),
      renderBadge(site.state),
      createElement("span", { class: "quiet small number" }, formatSiteProgress(site)),
    );
  return [
    createElement(
      "h2",
      {},
      `Now: ${formatRoundName(round)}`,
      isReducing && createElement("span", { class: "quiet" }, " · putting the answers together"),
    ),
    createElement("ul", { class: "in-hand" }, round.sites.map(renderSite)),
  ];
}

/**
 * @param {Round} round
 * @param {string[]} names Of the columns.
 * @param {boolean} hasConvergence Whether the table has a convergence column.
 */
function renderRoundRow(round, names, hasConvergence) {
  const members = new Map(
    [...round.sites, ...round.relays].map((site) => [site.name, formatSiteProgress(site)]),
  );
  const maxMilliseconds = Math.max(...round.sites.map((site) => site.milliseconds));
  const metrics = [
    formatDuration(maxMilliseconds),
    formatBytes(sumSiteBytes(round.sites)),
    ...(hasConvergence ? [round.convergence && formatRounded(round.convergence.value)] : []),
  ];
  return createElement(
    "tr",
    {},
    createElement("td", {}, formatRoundName(round)),
    metrics.map((text) => createElement("td", { class: "number" }, text)),
    names.map((name) => createElement("td", { class: "number quiet" }, members.get(name))),
  );
}

/**
 * Returns one plot per phase that reports convergence.
 * @param {Round[]} rounds
 * @returns {Plot[]}
 */
function buildConvergencePlots(rounds) {
  const points = rounds.flatMap(({ phase, round, convergence }) =>
    convergence ? { phase, round, ...convergence } : [],
  );
  return [...new Set(points.map(({ phase }) => phase))].map((phase) => {
    const phasePoints = points.filter((point) => point.phase === phase);
    // A phase that is run several times gets a line for each, on the same axis.
    const pointsWithGaps = phasePoints.flatMap((point, index) =>
      point.round <= phasePoints[index - 1]?.round ? [null, point] : point,
    );
    const values = phasePoints.map(({ value }) => value);
    const { measure, goal } = phasePoints[0];
    const last = Math.max(...phasePoints.map(({ round }) => round));
    /** @type {Series[]} */
    const series = [
      {
        x: pointsWithGaps.map((point) => point && String(point.round)),
        y: pointsWithGaps.map((point) => point?.value ?? null),
      },
    ];
    const names = Array.from({ length: last }, (_, index) => String(index + 1));
    if (goal) {
      series[0].name = "Each round";
      series.push({ name: `Stops below ${formatRounded(goal)}`, x: ["1", String(last)], y: [goal, goal] });
    }
    const isLogarithmic = Math.min(...values) > 0 && Math.max(...values) > 100 * Math.min(...values);
    return {
      title: `Convergence of ${phase}`,
      form: "line",
      x: { title: "Round", scale: "names", names },
      y: { title: measure, scale: isLogarithmic ? "log" : "linear" },
      series,
    };
  });
}

export class ProgressView {
  /**
   * @param {Job} job
   * @param {AbortSignal} signal
   */
  constructor(job, signal) {
    this.job = job;
    this.metrics = createElement("dl", { class: "figures" });
    this.currentRound = createElement("section", { class: "card" });
    this.plots = createElement("div", { class: "plots" });
    this.history = createElement("section", { class: "card flush rounds" });
    this.body = createElement("tbody");
    /** @type {Round[]} */
    this.renderedRounds = [];
    this.lastPlot = { json: "", at: -Infinity };
    this.columnsJson = "";
    this.element = createElement(
      "div",
      { class: "stack" },
      this.metrics,
      this.currentRound,
      this.plots,
      this.history,
    );
    this.showJob(job);
    // Updates the elapsed time between job updates, and draws a chart whose redraw was throttled.
    const timer = setInterval(() => {
      if (signal.aborted || hasEnded(this.job)) return clearInterval(timer);
      this.showMetrics(this.job);
      this.showPlots(this.job);
    }, REDRAW_MILLISECONDS);
  }

  /** @param {Job} job */
  showMetrics(job) {
    const metrics = [
      [hasEnded(job) ? "Took" : "Running for", formatElapsed(job)],
      ["Rounds", formatNumber(job.rounds.length)],
      ["Sites sent", formatBytes(getBytesSent(job))],
    ];
    setChildren(
      this.metrics,
      metrics.map(([label, text]) =>
        createElement(
          "div",
          { class: "card" },
          createElement("dt", {}, label),
          createElement("dd", {}, text),
        ),
      ),
    );
    this.metrics.hidden = job.started === null;
  }

  /** @param {Job} job */
  showJob(job) {
    this.job = job;
    this.showMetrics(job);
    const round = job.rounds.at(-1);
    const waiting = job.state === "queued" ? "Waiting for the jobs before it." : "Starting.";
    setChildren(this.currentRound, round ? renderCurrentRound(round) : createElement("p", {}, waiting));
    this.currentRound.hidden = hasEnded(job);
    this.showPlots(job);
    this.showRounds(job);
  }

  /** @param {Job} job */
  showPlots(job) {
    const plots = buildConvergencePlots(job.rounds);
    const json = JSON.stringify(plots);
    const at = performance.now();
    const isDue = hasEnded(job) || at - this.lastPlot.at > REDRAW_MILLISECONDS;
    if (json === this.lastPlot.json || !isDue) return;
    this.lastPlot = { json, at: plots.length > 0 ? at : -Infinity };
    this.plots.hidden = plots.length === 0;
    setChildren(
      this.plots,
      plots.map((plot) => createElement("div", { class: "card converging" }, renderChart(plot))),
    );
  }

  /** @param {Job} job */
  showRounds({ rounds, sites }) {
    const relays = [...new Set(rounds.flatMap((round) => round.relays.map(({ name }) => name)))];
    const hasConvergence = rounds.some((round) => round.convergence);
    const labels = [
      "Slowest site",
      "Sent",
      ...(hasConvergence ? ["Convergence"] : []),
      ...sites,
      ...relays.map((name) => `${name} (relay)`),
    ];
    if (JSON.stringify(labels) !== this.columnsJson) {
      this.columnsJson = JSON.stringify(labels);
      this.renderedRounds = [];
      const headings = labels.map((label) => createElement("th", { scope: "col", class: "number" }, label));
      setChildren(
        this.history,
        renderScrollingTable(
          "Rounds",
          [createElement("th", { scope: "col" }, "Round"), ...headings],
          this.body,
        ),
      );
    }
    const firstChangedIndex = rounds.findIndex((round, step) => round !== this.renderedRounds[step]);
    const from = firstChangedIndex < 0 ? rounds.length : firstChangedIndex;
    for (const row of [...this.body.rows].slice(from)) row.remove();
    this.body.append(
      ...rounds.slice(from).map((round) => renderRoundRow(round, [...sites, ...relays], hasConvergence)),
    );
    this.renderedRounds = rounds;
    this.history.hidden = rounds.length === 0;
  }
}
