// The layers of a map: the base layer, a heat map, the rows of one table, and the selected row.

import { computeArc, getDistanceToPath } from "./painter.js";
import { createColourScale, getCategoryColour } from "./palette.js";

/** @import { Camera } from "./camera.js" */
/** @import { RowShape, Painter } from "./painter.js" */

const HIT_RADIUS_PIXELS = 10;
/** Checkpoints are labelled when at most this many are in view. */
const MAX_LABELLED_CHECKPOINTS = 40;

/**
 * Returns all positions in the geometry of a row.
 * @param {RowGeometry} sketch
 */
export function collectPoints({ paths = [], traces = [], stops = [] }) {
  const located = stops.flatMap((stop) => (stop.at ? [stop.at] : []));
  return [...paths, ...traces.flatMap((trace) => trace.paths), located].flat();
}

export class Scene {
  /**
   * @param {BaseLayer | null} baseLayer
   * @param {Camera} camera
   */
  constructor(baseLayer, camera) {
    this.camera = camera;
    const { places = [], links = [], density = [] } = baseLayer ?? {};
    this.checkpoints = places.map(([name, at]) => ({ name, at: camera.toWorld(at) }));
    this.links = this.projectPaths(links);
    const { getStep } = createColourScale(density.map(([, weight]) => weight));
    this.density = density.map(([at, weight]) => ({ at: camera.toWorld(at), step: getStep(weight) }));
    /** @type {{ side: number, cells: { at: Point, step: number }[] }} */
    this.heat = { side: 0, cells: [] };
    /** @type {LayerStyle["form"] | undefined} If undefined, a row is drawn only when selected. */
    this.form = undefined;
    /** @type {RowShape[]} Sorted by ascending weight, which is the drawing order. */
    this.shapes = [];
    /** @type {RowGeometry | null} */
    this.selection = null;
  }

  /** @param {Point[][]} paths */
  projectPaths(paths) {
    return paths.map((path) => path.map((point) => this.camera.toWorld(point)));
  }

  /** @param {RowGeometry} sketch */
  projectGeometry({ paths = [] }) {
    return this.form === "arcs"
      ? this.projectPaths(paths).map((path) => (path.length === 2 ? computeArc(path) : path))
      : this.projectPaths(paths);
  }

  /**
   * Sets the rows to draw, and returns the colour scale of their weights.
   * @param {TablePreview} table
   * @param {number[]} rows
   */
  showRows(table, rows) {
    this.form = table.look?.form;
    const column = table.columns.indexOf(table.look?.weight ?? "");
    const getWeight = (/** @type {Row} */ { cells }) => Number(cells[column] ?? 0);
    const colourScale = createColourScale(table.rows.filter(({ paths }) => paths).map(getWeight));
    this.shapes = rows.flatMap((row) => {
      const geometry = table.rows[row];
      if (!geometry.paths) return [];
      const step = colourScale.getStep(getWeight(table.rows[row]));
      return [{ row, paths: this.projectGeometry(geometry), radius: geometry.radius ?? 0, step }];
    });
    this.shapes.sort((a, b) => a.step - b.step || b.row - a.row);
    return colourScale;
  }

  /** Returns the points that the full view must contain. */
  getExtentPoints() {
    const drawn = this.shapes.flatMap((shape) => shape.paths.flat());
    return [...this.checkpoints, ...this.density, ...this.heat.cells].map(({ at }) => at).concat(drawn);
  }

  /**
   * Returns the row nearest to `pixel` within the hit radius, or null. The topmost row wins ties.
   * @param {Point} pixel
   */
  findRowAt(pixel) {
    let nearest = /** @type {number | null} */ (null);
    let minDistance = Infinity;
    for (const { row, paths, radius } of this.shapes) {
      for (const path of paths) {
        const pixels = getDistanceToPath(
          pixel,
          path.map((point) => this.camera.toScreen(point)),
        );
        const hitRadius = Math.max(HIT_RADIUS_PIXELS, this.camera.metresToPixels(radius, path[0]));
        if (pixels <= hitRadius && pixels <= minDistance + 0.5) {
          nearest = row;
          minDistance = Math.min(pixels, minDistance);
        }
      }
    }
    return nearest;
  }

  /** @param {Painter} painter */
  paintScene(painter) {
    const { context, colours } = painter;
    const filterByStep = (/** @type {{ at: Point, step: number }[]} */ cells, /** @type {number} */ step) =>
      cells.filter((cell) => cell.step === step).map(({ at }) => at);
    colours.ramp.forEach((colour, step) => {
      context.globalAlpha = 0.2 + 0.1 * step;
      painter.drawSquares(filterByStep(this.density, step), colours.quiet, 0);
      context.globalAlpha = 0.85;
      painter.drawSquares(filterByStep(this.heat.cells, step), colour, this.heat.side);
    });
    context.globalAlpha = 1;
    painter.drawLines(this.links, colours.line, 1);
    context.globalAlpha = 0.5;
    const visibleCheckpoints = this.checkpoints.filter(({ at }) =>
      painter.isInView(this.camera.toScreen(at), 0),
    );
    painter.drawDots(
      visibleCheckpoints.map(({ at }) => at),
      colours.quiet,
      visibleCheckpoints.length > 500 ? 1.2 : 2,
    );
    context.globalAlpha = this.selection ? 1 : 0.8;
    if (this.form)
      for (const shape of this.shapes)
        painter.drawShape(
          this.selection ? { ...shape, step: 0 } : shape,
          this.form,
          this.selection ? colours.line : colours.ramp[shape.step],
        );
    context.globalAlpha = 1;
    if (this.selection) this.paintSelection(painter, this.selection);
    if (visibleCheckpoints.length <= MAX_LABELLED_CHECKPOINTS)
      for (const { name, at } of visibleCheckpoints) painter.drawLabel(name, at, colours.quiet);
  }

  /**
   * @param {Painter} painter
   * @param {RowGeometry} geometry
   */
  paintSelection(painter, geometry) {
    const { accent, surface, text } = painter.colours;
    const traces = geometry.traces ?? [];
    // Faint traces are drawn last, so that the others do not hide them.
    const layered = [...traces.entries()].sort(([, a], [, b]) => Number(a.isFaint) - Number(b.isFaint));
    for (const [index, trace] of layered) {
      // Each trace is thinner than the previous one, so that overlapping traces stay visible.
      const width = trace.isFaint ? 1 : 2 + (3 * (traces.length - 1 - index)) / traces.length;
      const paths = this.projectPaths(trace.paths);
      painter.drawLines(paths, getCategoryColour(index), width);
      painter.drawDots(paths.flat(), getCategoryColour(index), trace.isFaint ? 1.2 : width + 1.5);
    }
    const paths = traces.every((trace) => trace.isFaint) ? this.projectGeometry(geometry) : [];
    painter.drawLines(paths, surface, 8);
    painter.drawLines(paths, accent, 4);
    const points = paths.filter((path) => path.length === 1).flat();
    if (points.length > 0) {
      const radius = Math.max(this.camera.metresToPixels(geometry.radius ?? 0, points[0]), 12);
      painter.drawDots(points, `${accent}33`, radius, accent);
      painter.drawDots(points, accent, 4, surface);
    }
    const stops = (geometry.stops ?? []).flatMap(({ name, time, at }) =>
      at ? [{ label: `${time} ${name}`.trim(), at: this.camera.toWorld(at) }] : [],
    );
    painter.drawDots(
      stops.map(({ at }) => at),
      surface,
      4,
      accent,
    );
    painter.drawArrowheads(paths, accent, 10);
    // The two end stops are labelled first, and intermediate stops where labels do not overlap.
    for (const { label, at } of [...stops.slice(0, 1), ...stops.slice(1).reverse()])
      painter.drawLabel(label, at, text);
  }
}
