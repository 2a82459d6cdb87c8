// A slider over time slots, with automatic playback.

import { createElement } from "./dom.js";

const STEP_MILLISECONDS = 350;

/**
 * @param {string[]} labels
 * @param {(index: number) => void} onChange Also called immediately, with index 0.
 */
export function renderSlider(labels, onChange) {
  const range = createElement("input", {
    type: "range",
    min: 0,
    max: labels.length - 1,
    value: 0,
    "aria-label": "Time slot",
  });
  const label = createElement("output");
  const updateSlot = () => {
    label.textContent = range.ariaValueText = labels[range.valueAsNumber];
    onChange(range.valueAsNumber);
  };
  let timer = 0;
  const stopPlayback = () => {
    clearInterval(timer);
    timer = 0;
    playButton.textContent = "Play";
  };
  const advanceSlot = () => {
    range.valueAsNumber = (range.valueAsNumber + 1) % labels.length;
    updateSlot();
    if (range.valueAsNumber === 0 || !range.isConnected) stopPlayback();
  };
  const startPlayback = () => {
    timer = setInterval(advanceSlot, STEP_MILLISECONDS);
    playButton.textContent = "Pause";
  };
  const playButton = createElement(
    "button",
    { type: "button", onclick: () => (timer ? stopPlayback() : startPlayback()) },
    "Play",
  );
  range.addEventListener("input", () => {
    stopPlayback();
    updateSlot();
  });
  updateSlot();
  return createElement("div", { class: "slider" }, playButton, range, label);
}
