// Formats numbers and names for display.

const NUMBER_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 7 });
const ROUNDED_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {number} number */
export function formatNumber(number) {
  return NUMBER_FORMAT.format(number);
}

/** @param {number} number */
export function formatRounded(number) {
  return ROUNDED_FORMAT.format(number);
}

/** @param {number} byteCount */
export function formatBytes(byteCount) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(byteCount, 1)) / 3), units.length - 1);
  return `${formatRounded(byteCount / 1000 ** power)} ${units[power]}`;
}

/** @param {string} name The name of a column or an option. */
export function formatName(name) {
  return name.replaceAll("_", " ");
}

/**
 * Truncates `name` in the middle, because the names of nearby checkpoints often share a prefix.
 * @param {string} name
 * @param {number} maxWidth
 */
export function truncateMiddle(name, maxWidth) {
  const letters = [...name];
  // Chinese, Japanese and Korean letters are twice as wide.
  const wideCount = letters.filter((letter) => letter >= "\u1100").length;
  const maxLength = Math.round(maxWidth / (1 + wideCount / letters.length));
  const headLength = Math.floor(maxLength / 4);
  return letters.length > maxLength
    ? [...letters.slice(0, headLength), "…", ...letters.slice(headLength + 1 - maxLength)].join("")
    : name;
}

/** @param {CellValue} cell */
export function formatCell(cell) {
  if (typeof cell === "number") return formatNumber(cell);
  return (cell ?? "").replace(/^(\d{4}-\d\d-\d\d)T(?=\d\d:\d\d)/, "$1 ");
}

/**
 * Flattens `params` into pairs of command-line option and value.
 * @param {Record<string, unknown>} params
 * @returns {[string, unknown][]}
 */
export function toOptionPairs(params) {
  return Object.entries(params).flatMap(([name, value]) => {
    const option = `--${name.replaceAll("_", "-")}`;
    if (!(value instanceof Object) || Array.isArray(value)) return [[option, value]];
    // A stage nests the options that it shares with other stages in an object.
    return name === "area" ? [[option, Object.values(value).join(",")]] : toOptionPairs({ ...value });
  });
}
