//! Typed access to the states of jobs, and of sites in a round.

use crate::generated::{JobState, SiteRound};

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    /// Whether the job ended with a result, which may have been discarded since.
    pub fn has_result(self) -> bool {
        matches!(self, Self::Done | Self::Partial)
    }
}

/// The state of a site in a round. It is not a protobuf enum, because stored rounds hold its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SiteState {
    /// The site is disconnected, or has not been sent the task yet.
    #[default]
    Offline,
    Working,
    Done,
}

impl SiteRound {
    /// Returns the default state for an unknown name, as the accessors of protobuf enums do.
    pub fn state(&self) -> SiteState {
        SiteState::from_name(&self.state_name).unwrap_or_default()
    }

    pub fn set_state(&mut self, state: SiteState) {
        self.state_name = state.name().into();
    }
}
