// Projects positions to pixels. World coordinates are Web Mercator's, from 0 to 1 with y downwards, or
// metres on a plane.

const EQUATOR_METRES = 40_075_017;
const MAX_LATITUDE = 89.999;
const MIN_METRES_PER_PIXEL = 0.005;

export class Camera {
  /**
   * @param {boolean} planar
   * @param {Point[]} points All positions that the map can show.
   */
  constructor(planar, points) {
    this.planar = planar;
    const sumOverLongitudes = (/** @type {(angle: number) => number} */ transform) =>
      points.reduce((total, [lon]) => total + transform((lon * Math.PI) / 180), 0);
    /** Longitudes are taken within 180° of this, so that no path is split at the antimeridian. */
    this.meridian = planar
      ? 0
      : (Math.atan2(sumOverLongitudes(Math.sin), sumOverLongitudes(Math.cos)) * 180) / Math.PI;
    /** @type {Point} */
    this.centre = [0, 0];
    /** Pixels per world unit. */
    this.scale = 1;
    this.width = 0;
    this.height = 0;
  }

  /**
   * @param {Point} position
   * @returns {Point}
   */
  toWorld([x, y]) {
    if (this.planar) return [x, -y];
    const lon = x - 360 * Math.round((x - this.meridian) / 360);
    const lat = (Math.max(-MAX_LATITUDE, Math.min(y, MAX_LATITUDE)) * Math.PI) / 180;
    return [lon / 360 + 0.5, 0.5 - Math.asinh(Math.tan(lat)) / (2 * Math.PI)];
  }

  /**
   * @param {Point} world
   * @returns {Point}
   */
  toScreen([x, y]) {
    const { centre, scale } = this;
    return [(x - centre[0]) * scale + this.width / 2, (y - centre[1]) * scale + this.height / 2];
  }

  /** @param {Point} world */
  getMetresPerUnit([, y]) {
    return this.planar ? 1 : EQUATOR_METRES / Math.cosh((0.5 - y) * 2 * Math.PI);
  }

  /**
   * @param {number} metres
   * @param {Point} world The position at which the distance is measured.
   */
  metresToPixels(metres, world) {
    return (metres * this.scale) / this.getMetresPerUnit(world);
  }

  /** @param {Point} pixels */
  panBy([right, down]) {
    this.centre = [this.centre[0] - right / this.scale, this.centre[1] - down / this.scale];
  }

  /**
   * @param {number} factor
   * @param {Point} pixel The fixed point of the zoom.
   */
  zoomBy(factor, [x, y] = [this.width / 2, this.height / 2]) {
    const maxScale = this.getMetresPerUnit(this.centre) / MIN_METRES_PER_PIXEL;
    const minScale = this.planar ? 200 / EQUATOR_METRES : 200;
    this.panBy([this.width / 2 - x, this.height / 2 - y]);
    this.scale = Math.max(minScale, Math.min(this.scale * factor, maxScale));
    this.panBy([x - this.width / 2, y - this.height / 2]);
  }

  /**
   * @param {Point[]} points In world coordinates.
   * @param {{ outlierFraction?: number, minSpanMetres: number, marginMetres?: number }} options The fraction
   *   of points at each side that may lie outside the view, the minimum span, and the margin added to it.
   */
  fitPoints(points, { outlierFraction = 0, minSpanMetres, marginMetres = 0 }) {
    if (points.length === 0) return;
    const [[west, east], [north, south]] = [0, 1].map((axis) => {
      const sorted = Float64Array.from(points, (point) => point[axis]).sort();
      const outlierCount = Math.floor(sorted.length * outlierFraction);
      const low = sorted[outlierCount];
      const high = sorted[sorted.length - 1 - outlierCount];
      return [
        Math.max(sorted[0], low - (high - low) / 4),
        Math.min(sorted[sorted.length - 1], high + (high - low) / 4),
      ];
    });
    this.centre = [(west + east) / 2, (north + south) / 2];
    const [minSpan, margin] = [minSpanMetres, marginMetres].map(
      (metres) => metres / this.getMetresPerUnit(this.centre),
    );
    this.scale = Math.min(
      (0.84 * this.width) / Math.max(east - west + margin, minSpan),
      (0.84 * this.height) / Math.max(south - north + margin, minSpan),
    );
  }

  /** Returns the longest round distance that spans at most 100 pixels. */
  computeScaleBar() {
    const maxMetres = 100 / this.metresToPixels(1, this.centre);
    const power = 10 ** Math.floor(Math.log10(maxMetres));
    const metres = power * ([5, 2].find((multiplier) => multiplier * power <= maxMetres) ?? 1);
    const label = metres >= 1000 ? `${metres / 1000} km` : `${Number(metres.toPrecision(1))} m`;
    return { label, pixels: this.metresToPixels(metres, this.centre) };
  }
}
