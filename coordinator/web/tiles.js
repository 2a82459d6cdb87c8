// The bottom layer of a map, with tiles from the server that the user configured.

/** @import { Camera } from "./camera.js" */

const TILE_PIXELS = 256;
const MAX_ZOOM = 19;
const MAX_CACHED_TILES = 400;

export class TileLayer {
  /**
   * @param {string} template With {z}, {x} and {y}.
   * @param {() => void} onChange
   */
  constructor(template, onChange) {
    this.template = template;
    this.onChange = onChange;
    /** @type {Map<string, HTMLImageElement>} */
    this.images = new Map();
    /** Whether the most recently completed tile request failed. */
    this.isFailing = false;
  }

  /**
   * @param {number} zoom
   * @param {number} column
   * @param {number} row
   */
  getImage(zoom, column, row) {
    const coordinates = { z: zoom, x: ((column % 2 ** zoom) + 2 ** zoom) % 2 ** zoom, y: row };
    const url = Object.entries(coordinates).reduce(
      (text, [name, number]) => text.replaceAll(`{${name}}`, String(number)),
      this.template,
    );
    let image = this.images.get(url);
    if (!image) {
      if (this.images.size >= MAX_CACHED_TILES) this.images.clear();
      image = Object.assign(new Image(), { referrerPolicy: "no-referrer", src: url });
      for (const type of ["load", "error"]) {
        image.addEventListener(type, () => {
          this.isFailing = type === "error";
          this.onChange();
        });
      }
      this.images.set(url, image);
    }
    return image;
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Camera} camera
   */
  paintTiles(context, camera) {
    const zoom = Math.max(0, Math.min(Math.round(Math.log2(camera.scale / TILE_PIXELS)), MAX_ZOOM));
    const side = camera.scale / 2 ** zoom;
    const [left, top] = camera.toScreen([0, 0]);
    const rows = Math.min((camera.height - top) / side, 2 ** zoom);
    for (let row = Math.max(Math.floor(-top / side), 0); row < rows; row++) {
      for (let column = Math.floor(-left / side); column < (camera.width - left) / side; column++) {
        const image = this.getImage(zoom, column, row);
        if (image.complete && image.naturalWidth > 0) {
          context.drawImage(image, left + column * side, top + row * side, side + 0.5, side + 0.5);
        }
      }
    }
  }
}
