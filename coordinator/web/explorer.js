// Coordinates the map, the panel and the tables, which share one selected row.

import { createElement, setChildren } from "./dom.js";
import { formatName, formatNumber } from "./format.js";
import { collectPositions, MapView } from "./map.js";
import { renderFindingList, renderRowDetail, renderSentenceList, summarizeRow } from "./panel.js";
import { TableView } from "./table.js";

export class Explorer {
  /**
   * @param {ResultReport} report Must have at least one table.
   * @param {string | null} tiles
   */
  constructor(report, tiles) {
    this.report = report;
    for (const { rows, details } of report.tables)
      for (const [row, detail] of details) Object.assign(rows[row], detail);
    const positions = collectPositions(report);
    const rows = {
      select: (/** @type {number | null} */ row) => this.selectRow(row, false),
      describe: (/** @type {number} */ row) => summarizeRow(this.tableView.table, row, 3),
    };
    this.map = positions.length > 0 ? new MapView(report, positions, tiles, rows) : null;
    this.panel = createElement("section", {
      class: "panel card",
      "aria-label": "Findings and details",
      tabindex: 0,
    });
    this.tabs = report.tables.map((table) =>
      createElement(
        "button",
        { type: "button", onclick: () => this.openTable(table) },
        formatName(table.name),
        createElement("span", { class: "quiet" }, formatNumber(table.total)),
      ),
    );
    this.listing = createElement("section", { class: "listing card", "aria-label": "Tables" });
    this.tabBar = createElement("div", { class: "tabs" }, this.tabs);
    this.mapAndPanel = createElement(
      "div",
      { class: this.map ? "stage with-map" : "stage" },
      this.map?.element,
      this.panel,
    );
    const onkeydown = (/** @type {KeyboardEvent} */ { key }) =>
      key === "Escape" && this.selectRow(null, true);
    this.element = createElement("div", { class: "explorer", onkeydown }, this.mapAndPanel, this.listing);
    this.tableView = this.openTable(report.tables[0]);
  }

  /**
   * @param {TablePreview} table
   * @returns {TableView}
   */
  openTable(table) {
    const hadFocus = this.tabBar.contains(document.activeElement);
    const index = this.report.tables.indexOf(table);
    this.tableView = new TableView(table, {
      onSelect: (row) => {
        this.selectRow(row, true);
        this.mapAndPanel.firstElementChild?.scrollIntoView({ block: "nearest" });
      },
      onFilter: (rows) => this.map?.showRows(table, rows),
    });
    for (const [tabIndex, tab] of this.tabs.entries()) tab.ariaPressed = String(tabIndex === index);
    setChildren(
      this.listing,
      createElement("div", { class: "listing-head" }, this.tabBar, this.tableView.search),
      this.tableView.element,
    );
    if (hadFocus) this.tabs[index].focus();
    this.map?.showRows(table, this.tableView.rowIndices);
    this.selectRow(null, true);
    return this.tableView;
  }

  /**
   * @param {number | null} row
   * @param {boolean} movesMap False for a row that was selected on the map itself.
   */
  selectRow(row, movesMap) {
    const { report, tableView, panel } = this;
    const hadFocus = panel.contains(document.activeElement);
    tableView.highlightRow(row);
    this.map?.showSelection(row === null ? null : tableView.table.rows[row], movesMap);
    if (row !== null) {
      setChildren(
        panel,
        renderRowDetail(report, tableView.table, row, () => this.selectRow(null, true)),
      );
    } else if (report.findings.length > 0) {
      setChildren(
        panel,
        renderFindingList(report.findings, (row) => this.createLinkHandler(row)),
      );
    } else {
      setChildren(
        panel,
        createElement("h2", {}, "In brief"),
        renderSentenceList(report.headlines.slice(1)),
        createElement("p", { class: "quiet" }, "Pick a row to see it here."),
      );
    }

    panel.scrollTop = 0;
    if (hadFocus) panel.focus({ preventScroll: true });
  }

  /**
   * Returns a handler that selects the row of `link`, or null if the report omits that row.
   * @param {Finding["row"]} link
   */
  createLinkHandler(link) {
    const table = this.report.tables.find(({ name }) => name === link?.[0]);
    if (!link || !table?.rows[link[1]]) return null;
    return () => {
      if (table !== this.tableView.table) this.openTable(table);
      this.selectRow(link[1], true);
    };
  }
}
