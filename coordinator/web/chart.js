// Renders a plot with plotly.js once the library has loaded and the plot is visible.

import { createElement, setChildren } from "./dom.js";
import { truncateMiddle } from "./format.js";
import { darkMode, getCategoryColour, getPalette, renderSwatch } from "./palette.js";

const CHART_CONFIG = { displayModeBar: false, doubleClick: "reset", showTips: false };
const SYMBOLS = ["circle", "diamond", "square", "triangle-up", "x"];
const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const MAX_TICK_LENGTH = 26;
const MAX_NAMED_TICKS = 40;

/** @returns {Promise<Window["Plotly"]>} */
async function waitForPlotly() {
  if (!window.Plotly) await new Promise((resolve) => addEventListener("load", resolve));
  return window.Plotly;
}

/**
 * Escapes `value`, because plotly.js interprets some HTML tags in labels, including links.
 * @template {CellValue | undefined} Value
 * @param {Value} value
 */
function escapeMarkup(value) {
  return typeof value === "string" ? value.replaceAll("&", "&amp;").replaceAll("<", "&lt;") : value;
}

/**
 * @param {Axis} axis
 * @param {CellValue[]} values
 * @param {boolean} isVertical
 */
function buildAxisLayout({ title, scale, names = [] }, values, isVertical) {
  const { line } = getPalette();
  const hours = [0, 6, 12, 18, 24];
  // Small integer counts, such as trips, get no fractional ticks.
  const areSmallIntegers = values.every((value) => Number.isInteger(value) && Math.abs(Number(value)) < 8);
  const tickIndices = [...names.keys()].filter(
    (nameIndex) => nameIndex % Math.ceil(names.length / MAX_NAMED_TICKS) === 0,
  );
  const slotTicks = values.filter(
    (_, nameIndex) => nameIndex % Math.ceil(values.length / (isVertical ? 4 : 2)) === 0,
  );
  const formatSlotTick = (/** @type {CellValue} */ start) =>
    escapeMarkup(String(start).slice(0, 16)).replace("T", "<br>");
  const byScale = {
    linear: {
      type: "linear",
      rangemode: isVertical ? "tozero" : "normal",
      exponentformat: "SI",
      ...(areSmallIntegers && { dtick: 1 }),
    },
    log: { type: "log", dtick: 1, exponentformat: "SI" },
    time: { type: "date" },
    slots: { type: "category", tickangle: 0, tickvals: slotTicks, ticktext: slotTicks.map(formatSlotTick) },
    hours: { range: [0, 24], tickvals: hours, ticktext: hours.map((hour) => `${hour}:00`) },
    week: {
      range: [0, 24 * WEEKDAYS.length],
      tickvals: WEEKDAYS.map((_, day) => 24 * day),
      ticktext: WEEKDAYS,
    },
    names: {
      type: "linear",
      tickvals: tickIndices,
      ticktext: tickIndices.map((nameIndex) =>
        escapeMarkup(truncateMiddle(names[nameIndex], MAX_TICK_LENGTH)),
      ),
      range: [names.length - 0.5, -0.5],
    },
  };
  return {
    title: { text: escapeMarkup(title), standoff: 8 },
    automargin: true,
    gridcolor: line,
    zeroline: false,
    ...byScale[scale],
  };
}

/**
 * @param {Plot} plot
 * @param {Series} series
 * @param {number} index
 */
function buildTrace(plot, series, index) {
  const { ramp, surface } = getPalette();
  const color = getCategoryColour(index);
  const marker = { color, size: 7, symbol: SYMBOLS[index % SYMBOLS.length] };
  const isHorizontal = plot.y.scale === "names";
  const byForm = {
    bars: { type: "bar", marker: { color }, orientation: isHorizontal ? "h" : "v" },
    line: { mode: series.x.length > 60 ? "lines" : "lines+markers", marker, line: { color, width: 1.5 } },
    dots: { mode: "markers", marker },
    spans: { mode: "lines+markers", marker: { color, size: 9 }, line: { color, width: 9 } },
    matrix: {
      type: "heatmap",
      z: plot.matrix?.rows,
      zmin: 0,
      zmax: Math.max(...(plot.matrix?.rows.map((row) => Math.max(...row)) ?? [])),
      colorscale: [surface, ...ramp].map((colour, step) => [step / ramp.length, colour]),
      colorbar: { title: { text: plot.matrix?.unit, side: "right" }, thickness: 10, outlinewidth: 0 },
    },
  };
  const name = escapeMarkup(series.name ?? "");
  // Names are passed as indices: plotly.js stores categories in a plain object, where some names break it.
  const getNameIndex = (/** @type {CellValue} */ cell) =>
    cell === null ? null : plot.y.names?.indexOf(String(cell));
  return {
    name,
    x: series.x.map(escapeMarkup),
    y: series.y.map(isHorizontal ? getNameIndex : escapeMarkup),
    ...byForm[plot.form],
  };
}

/**
 * @param {Plot} plot
 * @param {Series[]} series
 * @param {number} width
 */
function buildChartLayout(plot, series, width) {
  const { quiet, accent, font } = getPalette();
  const { y } = plot;
  const isSquare = plot.form === "matrix" && y.scale === plot.x.scale;
  const preferredHeight =
    y.scale === "names" && (plot.form !== "matrix" || plot.x.scale === "week")
      ? 70 + 18 * Math.min(y.names?.length ?? 0, MAX_NAMED_TICKS)
      : 260;

  const [ruleX, label] = plot.rule ?? [];
  return {
    width,
    height: isSquare ? Math.min(width, 480) : Math.max(preferredHeight, 170),
    margin: { l: 10, r: 14, t: 8, b: 10 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: font, size: 12, color: quiet },
    // A touch drag on a chart must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    showlegend: false,
    xaxis: {
      ...buildAxisLayout(
        plot.x,
        series.flatMap((item) => item.x),
        false,
      ),
      showgrid: plot.form !== "bars" || y.scale === "names",
    },
    yaxis: {
      ...buildAxisLayout(
        y,
        series.flatMap((item) => item.y),
        true,
      ),
      ...(isSquare && { autorange: "reversed" }),
    },
    shapes: (plot.rule ? [ruleX] : []).map((x) => ({
      type: "line",
      x0: x,
      x1: x,
      yref: "paper",
      y0: 0,
      y1: 1,
      line: { color: accent, dash: "dot" },
      label: {
        text: escapeMarkup(label),
        textposition: "end",
        textangle: 0,
        xanchor: "left",
        yanchor: "top",
        font: { color: accent },
      },
    })),
  };
}

/**
 * Labels the y axis of `plot` with only the checkpoints of `series`, in the order in which they are passed.
 * @param {Plot} plot
 * @param {Series[]} series
 * @returns {Plot}
 */
function inferAxisNames(plot, series) {
  if (plot.y.scale !== "names" || plot.y.names) return plot;
  const points = series.flatMap(({ x, y }) => y.map((name, index) => ({ name: String(name), at: x[index] })));
  if (plot.form === "line") points.sort((a, b) => String(a.at).localeCompare(String(b.at)));
  return { ...plot, y: { ...plot.y, names: [...new Set(points.map(({ name }) => name))] } };
}

/** @param {Plot} plot */
export function renderChart(plot) {
  const pages = [...new Set(plot.series.flatMap((series) => series.page ?? []))];
  // A name keeps its colour on every page, and on the map.
  const names = [...new Set(plot.series.map((series) => series.name))].sort();
  const canvas = createElement("div", { class: "plot", role: "img", "aria-label": plot.title });
  const legend = createElement("div", { class: "chart-key" });
  const pageSelect = createElement(
    "select",
    { "aria-label": `${plot.title}: which one`, onchange: () => drawChart() },
    pages.map((page) => createElement("option", { value: page }, page)),
  );
  const drawChart = async () => {
    const library = await waitForPlotly();
    if (canvas.clientWidth === 0) return;
    const series = plot.series.filter((item) => item.page === undefined || item.page === pageSelect.value);
    setChildren(
      legend,
      series.map(
        ({ name }) =>
          name && createElement("span", {}, renderSwatch(getCategoryColour(names.indexOf(name))), name),
      ),
    );
    const namedPlot = inferAxisNames(plot, series);
    const traces = series.map((item) => buildTrace(namedPlot, item, names.indexOf(item.name)));
    await library?.react(
      canvas,
      traces,
      buildChartLayout(namedPlot, series, canvas.clientWidth),
      CHART_CONFIG,
    );
  };
  const visibilityObserver = new IntersectionObserver(
    (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      visibilityObserver.disconnect();
      let drawnWidth = 0;
      new ResizeObserver(() => {
        if (drawnWidth !== canvas.clientWidth) drawChart();
        drawnWidth = canvas.clientWidth;
      }).observe(canvas);
      darkMode.addEventListener("change", drawChart);
    },
    { rootMargin: "200px" },
  );
  visibilityObserver.observe(canvas);
  addEventListener("beforeprint", drawChart);
  return createElement(
    "figure",
    { class: "chart" },
    createElement("figcaption", {}, createElement("span", {}, plot.title), pages.length > 0 && pageSelect),
    legend,
    canvas,
    plot.note && createElement("p", { class: "quiet small" }, plot.note),
  );
}
