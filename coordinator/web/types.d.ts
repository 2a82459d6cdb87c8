// A report's data, as `coordinator/src/result/report.rs` writes it. The Rust types of the plots and
// map data document each field.

type CellValue = string | number | null;
/** Longitude and latitude, or planar x and y in metres. */
type Point = [number, number];

interface Axis {
  title: string;
  scale: "linear" | "log" | "time" | "slots" | "names" | "hours" | "week";
  names?: string[];
}

interface Series {
  name?: string;
  page?: string;
  x: CellValue[];
  y: CellValue[];
}

interface Plot {
  title: string;
  note?: string;
  form: "bars" | "line" | "dots" | "spans" | "matrix";
  x: Axis;
  y: Axis;
  series: Series[];
  matrix?: { unit: string; rows: number[][] };
  rule?: [CellValue, string];
}

interface RowGeometry {
  paths?: Point[][];
  radius?: number;
  stops?: { name: string; time: string; at: Point | null }[];
  traces?: { name: string; paths: Point[][]; isFaint: boolean }[];
  plots?: Plot[];
  evidence?: TablePreview;
}

/** Has only `paths` and `radius` until the `details` of its table are merged in. */
interface Row extends RowGeometry {
  cells: CellValue[];
}

interface LayerStyle {
  form: "lines" | "arcs" | "squares";
  weight: string;
}

/** The first rows of a table. */
interface TablePreview {
  name: string;
  file: string | null;
  columns: string[];
  total: number;
  look: LayerStyle | null;
  rows: Row[];
  details: [number, RowGeometry][];
}

interface HeatMap {
  unit: string;
  side: number;
  cells: Point[];
  /** Absent in the results of release 0.1.0. */
  means?: number[];
  frames: { label: string; cells: number[]; counts: number[] }[];
}

interface BaseLayer {
  places: [string, Point][];
  links: [Point, Point][];
  density: [Point, number][];
}

interface Finding {
  title: string;
  details: [string, string][];
  row: [string, number] | null;
}

interface ResultReport {
  stage: string;

  job: number | null;
  complete: boolean;
  records: number;
  headlines: string[];
  advice: string[];
  notes: string[];
  leftOut: string[];
  /** Absent in the results of release 0.1.0, which a console may still store. */
  inferred?: { option: string; value: string; reason: string }[];
  params: Record<string, unknown>;
  scope: Record<string, unknown>;
  figures: Record<string, unknown>;
  sites: TablePreview;
  span: [string, string] | null;
  findings: Finding[];
  tables: TablePreview[];
  plots: Plot[];
  planar: boolean;
  backdrop: BaseLayer | null;
  heat: HeatMap | null;
  tiles: string | null;
}

interface Window {
  Plotly?: {
    react(target: HTMLElement, traces: object[], layout: object, config: object): Promise<unknown>;
  };
}
