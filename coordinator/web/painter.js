// Draws on a map's canvas. All points are in world coordinates.

import { truncateMiddle } from "./format.js";

/** @import { Camera } from "./camera.js" */
/** @import { Palette } from "./palette.js" */

/** @typedef {{ row: number, paths: Point[][], radius: number, step: number }} RowShape */

const MAX_LABEL_LENGTH = 44;

export class Painter {
  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Camera} camera
   * @param {Palette} colours
   */
  constructor(context, camera, colours) {
    this.context = context;
    this.camera = camera;
    this.colours = colours;
    /** @type {DOMRect[]} */
    this.labelBoxes = [];
  }

  /**
   * @param {Point} pixel
   * @param {number} margin
   */
  isInView([x, y], margin) {
    return x > -margin && y > -margin && x < this.camera.width + margin && y < this.camera.height + margin;
  }

  /**
   * @param {Point[][]} paths
   * @param {string} colour
   * @param {number} width
   */
  drawLines(paths, colour, width) {
    const { context, camera } = this;
    Object.assign(context, { strokeStyle: colour, lineWidth: width, lineJoin: "round", lineCap: "round" });
    // One path of thousands of crossing lines is far slower to stroke than each on its own.
    for (const path of paths) {
      context.beginPath();
      for (const point of path) context.lineTo(...camera.toScreen(point));
      context.stroke();
    }
  }

  /**
   * Draws an arrowhead on each path whose ends are at least 4 * `size` pixels apart.
   * @param {Point[][]} paths
   * @param {string} colour
   * @param {number} size
   */
  drawArrowheads(paths, colour, size) {
    const { context, camera } = this;
    context.fillStyle = colour;
    for (const path of paths.filter(({ length }) => length > 1)) {
      const [first, from, [x, y]] = [0, path.length - 2, path.length - 1].map((index) =>
        camera.toScreen(path[index]),
      );
      if (Math.hypot(x - first[0], y - first[1]) < 4 * size) continue;
      const angle = Math.atan2(y - from[1], x - from[0]);
      context.beginPath();
      for (const angleOffset of [0, 2.5, -2.5]) {
        context.lineTo(x + size * Math.cos(angle + angleOffset), y + size * Math.sin(angle + angleOffset));
      }
      context.fill();
    }
  }

  /**
   * @param {Point[]} points
   * @param {string} colour
   * @param {number} radius In pixels.
   * @param {string} [outlineColour]
   */
  drawDots(points, colour, radius, outlineColour) {
    const { context, camera } = this;
    Object.assign(context, { fillStyle: colour, strokeStyle: outlineColour ?? colour, lineWidth: 1.5 });
    for (const point of points) {
      const pixel = camera.toScreen(point);
      if (!this.isInView(pixel, radius)) continue;
      context.beginPath();
      context.arc(...pixel, radius, 0, 2 * Math.PI);
      context.fill();
      if (outlineColour) context.stroke();
    }
  }

  /**
   * @param {Point[]} centres
   * @param {string} colour
   * @param {number} metres The side length. A square is drawn at least 2.5 pixels wide.
   */
  drawSquares(centres, colour, metres) {
    const { context, camera } = this;
    context.fillStyle = colour;
    for (const centre of centres) {
      const pixel = camera.toScreen(centre);
      const side = Math.max(camera.metresToPixels(metres, centre), 2.5);
      if (this.isInView(pixel, side)) context.fillRect(pixel[0] - side / 2, pixel[1] - side / 2, side, side);
    }
  }

  /**
   * Draws `name` beside `point`, unless it would overlap an earlier label.
   * @param {string} name
   * @param {Point} point
   * @param {string} colour
   */
  drawLabel(name, point, colour) {
    const { context, camera, colours } = this;
    const [x, y] = camera.toScreen(point);
    if (!this.isInView([x, y], 0)) return;
    context.font = `12px ${colours.font}`;
    const text = truncateMiddle(name, MAX_LABEL_LENGTH);
    const { width } = context.measureText(text);
    const box = new DOMRect(x + 10 + width > camera.width ? x - 10 - width : x + 10, y - 18, width, 17);
    const overlapsBox = (/** @type {DOMRect} */ other) =>
      other.left < box.right && box.left < other.right && other.top < box.bottom && box.top < other.bottom;
    if (this.labelBoxes.some(overlapsBox)) return;
    this.labelBoxes.push(box);
    Object.assign(context, {
      fillStyle: colour,
      strokeStyle: colours.ground,
      lineWidth: 4,
      lineJoin: "round",
    });
    context.strokeText(text, box.left, y - 5);
    context.fillText(text, box.left, y - 5);
  }

  /**
   * @param {RowShape} shape
   * @param {LayerStyle["form"]} form
   * @param {string} colour
   */
  drawShape({ paths, radius, step }, form, colour) {
    if (form === "squares") {
      this.drawSquares(paths.flat(), colour, 2 * radius);
      return;
    }
    const points = paths.filter((path) => path.length === 1).flat();
    const width = 1 + 0.4 * step;
    this.drawLines(paths, colour, width);
    if (step > 0) this.drawArrowheads(paths, colour, 2.5 + width);
    if (radius > 0 && points.length > 0) {
      this.drawDots(points, `${colour}44`, this.camera.metresToPixels(radius, points[0]), colour);
    }
    this.drawDots(points, colour, 2.5 + 0.6 * step);
  }
}

/**
 * Curves a segment to its right, so that the reverse segment does not hide it.
 * @param {Point[]} path
 * @returns {Point[]}
 */
export function computeArc([from, to]) {
  const east = to[0] - from[0];
  const south = to[1] - from[1];
  return Array.from({ length: 13 }, (_, index) => {
    const fraction = index / 12;
    const lateralOffset = 0.4 * fraction * (1 - fraction);
    return [
      from[0] + east * fraction - south * lateralOffset,
      from[1] + south * fraction + east * lateralOffset,
    ];
  });
}

/**
 * Returns the distance in pixels from `pixel` to the nearest point of `path`.
 * @param {Point} pixel
 * @param {Point[]} path In pixels.
 */
export function getDistanceToPath([x, y], path) {
  return path.reduce((minDistance, [toX, toY], index) => {
    const [fromX, fromY] = path[Math.max(index - 1, 0)];
    const east = toX - fromX;
    const south = toY - fromY;
    const fraction = ((x - fromX) * east + (y - fromY) * south) / (east ** 2 + south ** 2 || 1);
    const clamped = Math.max(0, Math.min(fraction, 1));
    return Math.min(minDistance, Math.hypot(x - fromX - east * clamped, y - fromY - south * clamped));
  }, Infinity);
}
