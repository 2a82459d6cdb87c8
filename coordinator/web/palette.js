// Colours for canvases and charts. All are distinguishable with any common colour blindness.

import { createElement } from "./dom.js";

/** The Okabe-Ito palette, without the yellow and black that fade into one of the two backgrounds. */
const CATEGORY_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00"];

/** Ranges of viridis, from low to high values. High values contrast most with the background. */
const RAMP_ON_LIGHT = ["#a0da39", "#4ac16d", "#1fa187", "#277f8e", "#365c8d", "#46327e", "#440154"];
const RAMP_ON_DARK = ["#46327e", "#365c8d", "#277f8e", "#1fa187", "#4ac16d", "#a0da39", "#fde725"];

export const darkMode = matchMedia("(prefers-color-scheme: dark)");

export function getPalette() {
  const style = getComputedStyle(document.documentElement);
  const getCssVariable = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`).trim();
  return {
    text: getCssVariable("text"),
    quiet: getCssVariable("quiet"),
    line: getCssVariable("line"),
    surface: getCssVariable("surface"),
    ground: getCssVariable("ground"),
    accent: getCssVariable("accent"),
    font: getCssVariable("font"),
    ramp: darkMode.matches ? RAMP_ON_DARK : RAMP_ON_LIGHT,
  };
}

/** @param {number} index */
export function getCategoryColour(index) {
  return CATEGORY_COLOURS[index % CATEGORY_COLOURS.length];
}

/** @param {string} colour */
export function renderSwatch(colour) {
  return createElement("i", { class: "swatch", style: `background: ${colour}` });
}

/**
 * Maps `weights` to ramp steps: logarithmically if they span more than a factor of 20, otherwise linearly.
 * @param {Iterable<number>} weights
 */
export function createColourScale(weights) {
  let min = Infinity;
  let max = -Infinity;
  for (const weight of weights) {
    min = Math.min(min, weight);
    max = Math.max(max, weight);
  }
  const stepCount = RAMP_ON_LIGHT.length;
  const isLogarithmic = min > 0 && max > 20 * min;
  const normalizeWeight = (/** @type {number} */ weight) =>
    isLogarithmic ? Math.log(weight / min) / Math.log(max / min) : (weight - min) / (max - min);
  return {
    min,
    max,
    middle: isLogarithmic ? Math.sqrt(min * max) : (min + max) / 2,
    /** @param {number} weight */
    getStep: (weight) =>
      max > min ? Math.min(Math.floor(normalizeWeight(weight) * stepCount), stepCount - 1) : stepCount >> 1,
  };
}

/** @typedef {ReturnType<typeof createColourScale>} ColourScale */
/** @typedef {ReturnType<typeof getPalette>} Palette */
