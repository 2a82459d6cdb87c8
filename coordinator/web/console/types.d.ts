// The response types of the API. `docs/console.md` explains each field.

interface Session {
  operator: string;
  local: boolean;
  tiles: string | null;
}

interface StageOption {
  name: string;
  heading: string | null;
  help: string;
  flag: boolean;
  list: boolean;
  separator: " " | "," | "\n";
  value_name: string | null;
  units: string[];
  choices: string[];
  default: string | null;
  when_unset: string | null;
}

interface Stage {
  name: string;
  about: string;
  options: StageOption[];
}

type OptionValue = string | string[] | boolean;

interface ValidationResult {
  defaults?: Record<string, OptionValue>;
  error?: string;
  option?: string;
}

interface Coverage {
  kind: string;
  records: number;
  duplicates: number;
  rejected: number;
  rejected_by_reason: Record<string, number>;
  first: string;
  last: string;
  zone: string | null;
  checkpoints: number;
  checkpoints_with_position: number;
  gap_count: number;
  gaps: { from: string; to: string; hours: number }[];
}

interface Site {
  name: string;
  role: "node" | "relay";
  state: string;
  via: string | null;
  records: number | null;
  last_record: string | null;
  last_seen: string | null;
  trouble: string | null;
  coverage: Coverage | null;
  coverage_from_job: number | null;
  notes: string[];
}

interface SiteRound {
  name: string;
  state: "away" | "working" | "done";
  records: number;
  share: number;
  milliseconds: number;
  bytes: number;
  tries: number;
}

interface Round {
  step: number;
  phase: string;
  round: number;
  sites: SiteRound[];
  relays: SiteRound[];
  convergence: { measure: string; value: number; goal: number | null } | null;
}

interface ListedJob {
  job: number;
  stage: string;
  state: "queued" | "running" | "done" | "partial" | "failed" | "cancelled";
  operator: string;
  submitted: string;
  started: string | null;
  ended: string | null;
  message: string | null;
  params: Record<string, unknown>;
  scope: Record<string, unknown>;
  options: Record<string, OptionValue> | null;
  sites: string[];
  files: string[];
  withheld: boolean;
}

interface Job extends ListedJob {
  rounds: Round[];
  version: number;
}

/** The argument of every view function. Its `signal` is aborted when the user leaves it. */
interface ViewContext {
  session: Session;
  signal: AbortSignal;
}
