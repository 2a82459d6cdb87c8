//! The resolutions that a broadcast requests.

use myrmex_model::grid::TimeSlots;

/// A quantity that [`PrivacyLimits`](crate::PrivacyLimits) bounds. It must be derived from the fields that Map
/// uses. `option` is the command-line option that sets it.
#[derive(Clone, Copy, Debug)]
pub enum Resolution {
    /// The spatial extent of an aggregate.
    Cell {
        option: &'static str,
        metres: f64,
    },
    /// The side of a cell in which single vehicles may be located.
    VehicleCell {
        metres: f64,
    },
    /// The temporal extent of a cluster or a window.
    TimeScale {
        option: &'static str,
        minutes: f64,
    },
    Slots(TimeSlots),
    /// The precision of a time within a cycle that is sent with a pseudonym and a place; zero for a dated
    /// time. Below the limit, the round is not refused but counts as a disclosure of records.
    VehicleTime {
        minutes: f64,
    },
    /// The dated times of single passes, without a [`MaskedClock`](crate::MaskedClock).
    UnmaskedTimes,
    /// The number of equally strong habits that chance may give a vehicle at one place. Weaker habits are
    /// merely pairs of passes.
    HabitChance(f64),
    AreaCount(usize),
    /// The speed above which two reads conflict.
    CloneSpeed {
        kmh: f64,
    },
    TripGap {
        seconds: f64,
    },
    /// The longest pause within a trip that is joined across sites.
    JoinGap {
        minutes: f64,
    },
    StayTime {
        seconds: f64,
    },
    /// The length of the shortest trip that is sent.
    TripLength {
        option: &'static str,
        metres: f64,
    },
}
