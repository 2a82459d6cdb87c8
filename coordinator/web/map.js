// The map and its controls. It is drawn on a plain canvas, so that a mailed report opens without WebGL.

import { Camera } from "./camera.js";
import { createElement, setChildren } from "./dom.js";
import { formatCell, formatName, formatRounded } from "./format.js";
import { listenForGestures } from "./gestures.js";
import { Painter } from "./painter.js";
import { createColourScale, darkMode, getCategoryColour, getPalette, renderSwatch } from "./palette.js";
import { collectPoints, Scene } from "./scene.js";
import { renderSlider } from "./slider.js";
import { TileLayer } from "./tiles.js";

/** @import { ColourScale } from "./palette.js" */

/** Fraction of points ignored at each side when fitting, so that a GPS outlier does not set the zoom. */
const OUTLIER_FRACTION = 0.01;
const MAX_LEGEND_TRACES = 6;

/**
 * Returns every position in a report. A report without positions has no map.
 * @param {ResultReport} report
 */
export function collectPositions({ backdrop, heat, tables }) {
  return [
    backdrop?.places.map(([, position]) => position) ?? [],
    backdrop?.density.map(([position]) => position) ?? [],
    heat?.cells ?? [],
    tables.flatMap((table) => table.rows.flatMap(collectPoints)),
  ].flat();
}

export class MapView {
  /**
   * @param {ResultReport} report
   * @param {Point[]} positions
   * @param {string | null} tiles
   * @param {{ select: (row: number | null) => void, describe: (row: number) => string }} rows
   */
  constructor(report, positions, tiles, rows) {
    this.camera = new Camera(report.planar, positions);
    this.scene = new Scene(report.backdrop, this.camera);
    this.positions = positions;
    this.tiles = tiles && !report.planar ? new TileLayer(tiles, () => this.requestRedraw()) : null;
    /** @type {{ title: string, colourScale: ColourScale } | null} */
    this.heatLegend = null;
    /** @type {{ title: string, colourScale: ColourScale } | null} */
    this.rowLegend = null;
    this.isRedrawPending = false;
    /** Until the user moves the map, it is refitted whenever its frame is resized. */
    this.isMoved = false;
    this.canvas = createElement("canvas", {
      tabindex: 0,
      role: "application",
      "aria-label": "Map. The arrow keys move it, and plus and minus zoom. The table has the same rows.",
    });
    this.legend = createElement("div", { class: "legend" });
    this.scaleBar = createElement("div", { class: "scale-bar" });
    const tooltip = createElement("div", { class: "tip", hidden: true });
    const handleMove = () => {
      this.isMoved = true;
      this.requestRedraw();
    };
    listenForGestures(this.canvas, this.camera, {
      moved: handleMove,
      clicked: (position) => rows.select(this.scene.findRowAt(position)),
      hovered: (position) => {
        const row = position && this.scene.findRowAt(position);
        tooltip.hidden = row === null;
        tooltip.textContent = row === null ? "" : rows.describe(row);
        this.canvas.style.cursor = row === null ? "" : "pointer";
      },
    });
    const renderButton = (
      /** @type {string} */ text,
      /** @type {string} */ title,
      /** @type {() => void} */ action,
    ) => {
      const onclick = () => {
        action();
        handleMove();
      };
      return createElement("button", { type: "button", title, "aria-label": title, onclick }, text);
    };
    const buttons = createElement("div", { class: "map-buttons" }, [
      renderButton("+", "Zoom in", () => this.camera.zoomBy(2)),
      renderButton("−", "Zoom out", () => this.camera.zoomBy(0.5)),
      renderButton("All", "Show all", () => this.fitAll()),
    ]);
    const frame = createElement(
      "div",
      { class: "map-frame" },
      this.canvas,
      buttons,
      this.legend,
      this.scaleBar,
      tooltip,
    );
    this.element = createElement(
      "div",
      { class: "map card" },
      frame,
      report.heat && this.renderHeatSlider(report.heat),
    );
    new ResizeObserver(() => this.resizeCanvas()).observe(frame);
    darkMode.addEventListener("change", () => this.requestRedraw());
  }

  /** @param {HeatMap} heat */
  renderHeatSlider({ unit, side, cells, means, frames }) {
    const centres = cells.map((cell) => this.camera.toWorld(cell));
    const sums = cells.map(() => 0);
    for (const frame of frames)
      for (const [index, cell] of frame.cells.entries()) sums[cell] += frame.counts[index];
    const counts = means ?? sums.map((sum) => sum / frames.length);
    const mean = { cells: cells.map((_, cell) => cell), counts };
    // All slots share one colour scale, so that a colour means the same as the slider moves.
    const [meanScale, slotScale] = [mean.counts, frames.flatMap((frame) => frame.counts)].map(
      createColourScale,
    );
    const labels = ["Mean of the slots", ...frames.map((frame) => formatCell(frame.label))];
    return renderSlider(labels, (index) => {
      const [frame, colourScale] = index === 0 ? [mean, meanScale] : [frames[index - 1], slotScale];
      const heatCells = frame.cells.map((cell, offset) => ({
        at: centres[cell],
        step: colourScale.getStep(frame.counts[offset]),
      }));
      this.scene.heat = { side, cells: heatCells };
      this.heatLegend = { title: unit, colourScale };
      this.requestRedraw();
    });
  }

  /**
   * @param {TablePreview} table
   * @param {number[]} rows
   */
  showRows(table, rows) {
    const colourScale = this.scene.showRows(table, rows);
    this.rowLegend =
      table.look && this.scene.shapes.length > 0
        ? { title: formatName(table.look.weight), colourScale }
        : null;
    this.requestRedraw();
  }

  /**
   * @param {RowGeometry | null} geometry
   * @param {boolean} movesMap Whether the map moves to it.
   */
  showSelection(geometry, movesMap) {
    this.scene.selection = geometry && collectPoints(geometry).length > 0 ? geometry : null;
    if (movesMap) this.fitSelection();
    this.requestRedraw();
  }

  fitAll() {
    const extent = this.scene.getExtentPoints();
    const points = extent.length > 0 ? extent : this.scene.projectPaths([this.positions])[0];
    const maxDiameter = this.scene.shapes.reduce(
      (max, { radius }) => Math.max(max, 2 * radius),
      this.scene.heat.side,
    );
    this.camera.fitPoints(points, {
      outlierFraction: OUTLIER_FRACTION,
      minSpanMetres: 20,
      marginMetres: maxDiameter,
    });
  }

  /** Fits the view to the selected row and some context, or to all data if no row is selected. */
  fitSelection() {
    const { camera, scene } = this;
    this.isMoved = false;
    this.fitAll();
    if (!scene.selection) return;
    const fullSpanMetres = camera.height / camera.metresToPixels(1, camera.centre);
    const points = scene.projectPaths([collectPoints(scene.selection)])[0];
    const isSinglePoint = points.every(([x, y]) => x === points[0][0] && y === points[0][1]);
    const minSpanMetres = isSinglePoint
      ? Math.max(fullSpanMetres / 3, 3 * (scene.selection.radius ?? 0))
      : 20;
    camera.fitPoints(points, { minSpanMetres });
  }

  resizeCanvas() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (width === 0) return;
    Object.assign(this.camera, { width, height });
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    if (!this.isMoved) this.fitSelection();
    this.drawMap();
  }

  requestRedraw() {
    if (!this.isRedrawPending) requestAnimationFrame(() => this.isRedrawPending && this.drawMap());
    this.isRedrawPending = true;
  }

  drawMap() {
    this.isRedrawPending = false;
    const context = this.canvas.getContext("2d");
    const { camera } = this;
    if (!context || camera.width === 0) return;
    const colours = getPalette();
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, camera.width, camera.height);
    context.globalAlpha = 0.6;
    this.tiles?.paintTiles(context, camera);
    this.scene.paintScene(new Painter(context, camera, colours));
    const { label, pixels } = camera.computeScaleBar();
    this.scaleBar.textContent = label;
    this.scaleBar.style.width = `${pixels}px`;
    this.drawLegend(colours.ramp);
  }

  /** @param {string[]} ramp */
  drawLegend(ramp) {
    const { selection, checkpoints, density } = this.scene;

    const renderColourScale = (
      /** @type {{ title: string, colourScale: ColourScale }} */ { title, colourScale },
    ) =>
      colourScale.max > colourScale.min
        ? createElement("div", {}, [
            title,
            createElement("div", { class: "ramp" }, ramp.map(renderSwatch)),
            createElement(
              "div",
              { class: "ticks" },
              [colourScale.min, Number(colourScale.middle.toPrecision(2)), colourScale.max].map((weight) =>
                createElement("span", {}, formatRounded(weight)),
              ),
            ),
          ])
        : createElement(
            "div",
            {},
            renderSwatch(ramp[colourScale.getStep(colourScale.max)]),
            `${title}: ${formatRounded(colourScale.max)}`,
          );
    const traces = selection?.traces ?? [];
    setChildren(
      this.legend,
      this.heatLegend && renderColourScale(this.heatLegend),
      !selection && this.rowLegend && renderColourScale(this.rowLegend),
      traces
        .slice(0, MAX_LEGEND_TRACES)
        .map(({ name }, index) => createElement("div", {}, renderSwatch(getCategoryColour(index)), name)),
      traces.length > MAX_LEGEND_TRACES &&
        createElement("div", {}, `and ${traces.length - MAX_LEGEND_TRACES} more`),
      checkpoints.length > 0 &&
        createElement("div", {}, createElement("i", { class: "place" }), "checkpoint"),
      density.length > 0 &&
        createElement("div", {}, createElement("i", { class: "place" }), "where vehicles were"),
      this.tiles?.isFailing && createElement("div", {}, "The tile server gives no tiles."),
    );
  }
}
