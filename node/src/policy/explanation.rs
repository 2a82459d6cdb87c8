//! Summarizes the partials that a job would send, and the policy's decision on each.

use std::collections::BTreeMap;
use std::fmt;

use myrmex_engine::Disclosure;
use myrmex_model::format::{format_count, format_thousands};
use serde_json::Value;

/// All rounds of one phase.
struct PhaseSummary {
    name: &'static str,
    disclosure: Disclosure,
    round_count: u64,
    byte_count: u64,
    /// By field path, the number of scalar values.
    value_counts: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct Explanation {
    phases: Vec<PhaseSummary>,
    /// The distinct reasons for which the policy refuses the job.
    refusals: Vec<String>,
}

fn count_values(value: &Value, path: &str, counts: &mut BTreeMap<String, u64>) {
    match value {
        Value::Null => {}
        Value::Array(items) => items.iter().for_each(|item| count_values(item, path, counts)),
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| count_values(field, &format!("{path}.{name}"), counts))
        }
        _ => *counts.entry(path.into()).or_default() += 1,
    }
}

impl Explanation {
    pub fn add_round(
        &mut self,
        name: &'static str,
        disclosure: Disclosure,
        byte_count: usize,
        partial: &Value,
    ) {
        let index = self.phases.iter().position(|phase| phase.name == name).unwrap_or_else(|| {
            self.phases.push(PhaseSummary {
                name,
                disclosure,
                round_count: 0,
                byte_count: 0,
                value_counts: BTreeMap::new(),
            });
            self.phases.len() - 1
        });
        let phase = &mut self.phases[index];
        phase.disclosure = phase.disclosure.max(disclosure);
        phase.round_count += 1;
        phase.byte_count += byte_count as u64;
        count_values(partial, "", &mut phase.value_counts);
    }

    /// Records the error of a policy check, if it has failed.
    pub fn record_check<T>(&mut self, check: anyhow::Result<T>) -> Option<T> {
        let refusal = check.as_ref().err().map(|error| format!("{error:#}"));
        self.refusals.extend(refusal.filter(|refusal| !self.refusals.contains(refusal)));
        check.ok()
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for PhaseSummary { name, disclosure, round_count, byte_count, value_counts } in &self.phases {
            let [rounds, bytes] = [format_count(*round_count, "round"), format_count(*byte_count, "byte")];
            writeln!(f, "{name}: {disclosure}, {bytes} in {rounds}")?;
            for (path, &count) in value_counts {
                writeln!(
                    f,
                    "  {:>11}  {}",
                    format_thousands(count),
                    path.strip_prefix('.').unwrap_or("values")
                )?;
            }
        }
        let byte_count: u64 = self.phases.iter().map(|phase| phase.byte_count).sum();
        write!(f, "\nIn all, {}. Nothing was sent. ", format_count(byte_count, "byte"))?;
        match self.refusals.is_empty() {
            true => f.write_str("The site allows this job."),
            false => write!(f, "The site refuses this job: {}.", self.refusals.join("; ")),
        }
    }
}
