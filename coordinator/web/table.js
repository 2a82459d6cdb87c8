// A table that can be sorted and searched, whose rows can be selected.

import { createElement, setChildren } from "./dom.js";
import { formatCell, formatName, formatNumber } from "./format.js";

/** Maximum number of rows in the DOM at a time. */
const PAGE_SIZE = 100;
const COLLATOR = new Intl.Collator("en", { numeric: true });

/**
 * @param {CellValue} a
 * @param {CellValue} b
 */
function compareCells(a, b) {
  return typeof a === "number" && typeof b === "number" ? a - b : COLLATOR.compare(String(a), String(b));
}

export class TableView {
  /**
   * @param {TablePreview} table
   * @param {{ onSelect?: (row: number) => void, onFilter?: (rows: number[]) => void }} listeners
   */
  constructor(table, listeners = {}) {
    this.table = table;
    this.listeners = listeners;
    /** The rows that match the search, in the chosen order. */
    this.rowIndices = table.rows.map((_, index) => index);
    this.sorting = { column: -1, sign: 1 };
    this.page = 0;
    /** @type {number | null} */
    this.selectedRow = null;
    this.columns = table.columns
      .map((name, index) => {
        const first = table.rows.find(({ cells }) => cells[index] !== null && cells[index] !== "");
        return { name, index, isUsed: !!first, isNumber: typeof first?.cells[index] === "number" };
      })
      .filter((column) => column.isUsed);
    this.search = createElement("input", {
      type: "search",
      placeholder: "Search",
      "aria-label": `Search ${table.name}`,
      oninput: () => this.filterAndSort(),
    });
    this.headerCells = this.columns.map(({ name, index, isNumber }) =>
      createElement(
        "th",
        { scope: "col", class: isNumber && "number" },
        createElement("button", { type: "button", onclick: () => this.sortBy(index) }, formatName(name)),
      ),
    );
    this.body = createElement("tbody", {
      onkeydown: (/** @type {KeyboardEvent} */ event) => this.handleKeyDown(event),
    });
    this.footer = createElement("div", { class: "table-footer" });
    const head = createElement("thead", {}, createElement("tr", {}, this.headerCells));
    this.scroller = createElement(
      "div",
      { class: "scroll" },
      createElement("table", { "aria-label": table.name }, head, this.body),
    );
    this.element = createElement("div", { class: "table-view" }, this.scroller, this.footer);
    this.renderRows();
  }

  /** @param {number} column */
  sortBy(column) {
    this.sorting = { column, sign: this.sorting.column === column ? -this.sorting.sign : 1 };
    this.columns.forEach(({ index }, headerIndex) => {
      const direction = this.sorting.sign > 0 ? "ascending" : "descending";
      this.headerCells[headerIndex].ariaSort = index === column ? direction : null;
    });
    this.filterAndSort();
  }

  filterAndSort() {
    const { rows } = this.table;
    const searchTerms = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matchesSearch = (/** @type {Row} */ { cells }) => {
      const text = [...cells, ...cells.map(formatCell)].join("\n").toLowerCase();
      return searchTerms.every((word) => text.includes(word));
    };
    this.rowIndices = rows.flatMap((row, index) =>
      searchTerms.length === 0 || matchesSearch(row) ? [index] : [],
    );
    const { column, sign } = this.sorting;
    if (column >= 0) {
      this.rowIndices.sort((first, second) => {
        const a = rows[first].cells[column];
        const b = rows[second].cells[column];
        return Number(a === null) - Number(b === null) || sign * compareCells(a, b);
      });
    }
    this.showPage(0);
    this.listeners.onFilter?.(this.rowIndices);
  }

  /** @param {number} page */
  showPage(page) {
    this.page = page;
    this.renderRows();
    this.scroller.scrollTop = 0;
  }

  /**
   * Highlights `row`, and scrolls the table to it but not the page.
   * @param {number | null} row
   */
  highlightRow(row) {
    const hadFocus = this.body.contains(document.activeElement);
    this.selectedRow = row;
    if (row !== null && !this.rowIndices.includes(row)) {
      this.search.value = "";
      this.filterAndSort();
    }
    if (row !== null) this.page = Math.floor(this.rowIndices.indexOf(row) / PAGE_SIZE);
    this.renderRows();
    const rowElement = this.body.querySelector("[aria-current]");
    if (!(rowElement instanceof HTMLElement)) return;
    const maxScrollTop = rowElement.offsetTop - 2 * rowElement.offsetHeight;
    const { scrollTop, clientHeight } = this.scroller;
    const minScrollTop = rowElement.offsetTop + 2 * rowElement.offsetHeight - clientHeight;
    this.scroller.scrollTop = Math.min(Math.max(scrollTop, minScrollTop), maxScrollTop);
    if (hadFocus) rowElement.focus({ preventScroll: true });
  }

  /** @param {KeyboardEvent} event */
  handleKeyDown(event) {
    const step = new Map([
      ["ArrowDown", 1],
      ["ArrowUp", -1],
      ["Enter", 0],
      [" ", 0],
    ]).get(event.key);
    if (step === undefined || !(event.target instanceof HTMLTableRowElement)) return;
    event.preventDefault();
    const row = this.rowIndices[this.page * PAGE_SIZE + event.target.sectionRowIndex + step];
    if (row !== undefined) this.listeners.onSelect?.(row);
  }

  renderRows() {
    const { onSelect } = this.listeners;
    const visibleRows = this.rowIndices.slice(this.page * PAGE_SIZE, (this.page + 1) * PAGE_SIZE);
    const focusable = visibleRows.find((row) => row === this.selectedRow) ?? visibleRows[0];
    const renderRow = (/** @type {number} */ row) =>
      createElement(
        "tr",
        onSelect && {
          class: "pickable",
          tabindex: row === focusable ? 0 : -1,
          "aria-current": row === this.selectedRow && "true",
          onclick: () => onSelect(row),
        },
        this.columns.map(({ index, isNumber }) => {
          const text = formatCell(this.table.rows[row].cells[index]);
          return createElement("td", { class: isNumber && "number", title: text.length > 40 && text }, text);
        }),
      );
    setChildren(this.body, visibleRows.map(renderRow));
    this.renderFooter(visibleRows.length);
  }

  /** @param {number} visibleCount */
  renderFooter(visibleCount) {
    const { rows, total, file } = this.table;
    const first = this.page * PAGE_SIZE;
    const matchCount = this.rowIndices.length;
    const renderPageButton = (
      /** @type {string} */ label,
      /** @type {number} */ step,
      /** @type {boolean} */ disabled,
    ) => {
      const onclick = () => {
        this.showPage(this.page + step);
        this.footer.querySelectorAll("button")[step > 0 ? 1 : 0].focus();
      };
      return createElement("button", { type: "button", disabled, onclick }, label);
    };
    const emptyMessage = total === 0 ? "There are no rows." : "No row matches.";
    const position =
      matchCount === 0
        ? emptyMessage
        : `Rows ${formatNumber(first + 1)} to ${formatNumber(first + visibleCount)} of ${formatNumber(matchCount)}.`;
    const truncationNote = `Only the first ${formatNumber(rows.length)} of ${formatNumber(total)} are here${file ? `; ${file} has all` : ""}.`;
    this.footer.hidden = matchCount === total && matchCount > 0 && matchCount <= PAGE_SIZE;
    setChildren(
      this.footer,
      createElement("span", { role: "status" }, position, rows.length < total && ` ${truncationNote}`),
      matchCount > PAGE_SIZE && [
        renderPageButton("Previous", -1, first === 0),
        renderPageButton("Next", 1, first + visibleCount === matchCount),
      ],
    );
  }
}
