//! The request for the reads of clone candidates, and one read.

use serde::{Deserialize, Serialize};

use super::conflict_rule::SiteProfiles;
use super::params::CorrectionParams;
use super::presence::SlotQuery;
use myrmex_model::time::{Instant, LocalTime};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CandidateRead {
    pub instant: Instant,
    pub utc_offset_minutes: i16,
    /// A site-local index on the wire; the coordinator converts it to an index into the global catalog.
    pub checkpoint: u32,
}

impl CandidateRead {
    pub fn get_local_time(&self) -> LocalTime {
        self.instant.to_local(self.utc_offset_minutes)
    }

    pub fn get_date(&self) -> i32 {
        self.get_local_time().epoch_day()
    }
}

#[derive(Serialize, Deserialize)]
pub struct CandidateReadRequest {
    pub candidates: SlotQuery,
    pub correction_params: CorrectionParams,
    pub profiles: SiteProfiles,
    pub min_occasions: u32,
    /// Whether all times, in the request too, are on each vehicle's masked clock.
    pub is_masked: bool,
}
