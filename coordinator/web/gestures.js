// Moves a map by mouse, touch and keyboard.

/** @import { Camera } from "./camera.js" */

/** A press that moves further is a drag. */
const MAX_CLICK_PIXELS = 4;
const KEY_PAN_PIXELS = 80;

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Camera} camera
 * @param {{ moved: () => void, clicked: (at: Point) => void, hovered: (at: Point | null) => void }} handlers
 */
export function listenForGestures(canvas, camera, handlers) {
  /** @type {Map<number, Point>} */
  const activePointers = new Map();
  let dragPixels = 0;
  /** @type {(event: MouseEvent) => Point} */
  const getPosition = (event) => [event.offsetX, event.offsetY];
  const getDistance = (/** @type {Point} */ a, /** @type {Point} */ b) =>
    Math.hypot(a[0] - b[0], a[1] - b[1]);

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    if (activePointers.size === 0) dragPixels = 0;
    activePointers.set(event.pointerId, getPosition(event));
  });
  canvas.addEventListener("pointermove", (event) => {
    const previous = activePointers.get(event.pointerId);
    const current = getPosition(event);
    handlers.hovered(previous ? null : current);
    if (!previous) return;
    const other = [...activePointers.values()].find((point) => point !== previous);
    if (other) camera.zoomBy(getDistance(current, other) / (getDistance(previous, other) || 1), other);
    else camera.panBy([current[0] - previous[0], current[1] - previous[1]]);
    dragPixels += getDistance(previous, current);
    activePointers.set(event.pointerId, current);
    handlers.moved();
  });
  canvas.addEventListener("pointerup", (event) => {
    if (activePointers.delete(event.pointerId) && dragPixels < MAX_CLICK_PIXELS)
      handlers.clicked(getPosition(event));
  });
  canvas.addEventListener("pointercancel", (event) => activePointers.delete(event.pointerId));
  canvas.addEventListener("pointerleave", () => handlers.hovered(null));
  canvas.addEventListener("wheel", (event) => {
    // Until the map has been clicked, the wheel scrolls the page past it.
    if (document.activeElement !== canvas && !event.ctrlKey) return;
    event.preventDefault();
    camera.zoomBy(2 ** (-Math.max(-120, Math.min(event.deltaY, 120)) / 240), getPosition(event));
    handlers.moved();
  });

  const keyActions = new Map([
    ["ArrowLeft", () => camera.panBy([KEY_PAN_PIXELS, 0])],
    ["ArrowRight", () => camera.panBy([-KEY_PAN_PIXELS, 0])],
    ["ArrowUp", () => camera.panBy([0, KEY_PAN_PIXELS])],
    ["ArrowDown", () => camera.panBy([0, -KEY_PAN_PIXELS])],
    ["+", () => camera.zoomBy(2)],
    ["=", () => camera.zoomBy(2)],
    ["-", () => camera.zoomBy(0.5)],
  ]);
  canvas.addEventListener("keydown", (event) => {
    const action = keyActions.get(event.key);
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
    handlers.moved();
  });
}
