//! The levels by which a site permits or refuses a phase.

/// An upper bound on what a phase's partials disclose about vehicles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disclosure {
    /// Counts and sums.
    Aggregates,
    /// A summary for each vehicle, under its pseudonym.
    VehicleSummaries,
    /// Where single vehicles stayed, and where their trips began and ended.
    Places,
    /// Real ids or raw rows.
    Records,
}

impl std::fmt::Display for Disclosure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Aggregates => "aggregates",
            Self::VehicleSummaries => "vehicle summaries",
            Self::Places => "stays and trip ends",
            Self::Records => "real ids or records",
        })
    }
}
