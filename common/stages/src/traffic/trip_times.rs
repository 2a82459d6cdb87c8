//! The aggregate of trips from which links, flows and delays follow: histograms of the times of legs and trips.

use serde::{Deserialize, Serialize};

use crate::shared::blind_join::{BlindJoin, TripAggregate, TripBatch, TripPass};
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::links::{
    PairCell, PairTimes, TravelTimes, build_pair_key, build_time_key, count_trip_keys, iter_legs,
};
use myrmex_engine::Job;
use myrmex_model::Result;
use myrmex_model::time::{HOUR, LocalTime};

pub const HOURS_PER_WEEK: u16 = 168;

/// The hours from 1970 to its first Monday.
const FIRST_MONDAY_HOUR: i64 = 96;

/// The bits of a week in a dated cell. Half of the range is before 1970.
const WEEK_BITS: u32 = 21;

/// A subset of the trips between two checkpoints.
#[derive(Clone, Copy)]
pub enum Subset {
    All,
    /// The legs that begin in an hour of the week, from 0 for Monday at midnight.
    Hour(u16),
    Class(u16),
}

impl Subset {
    #[inline]
    pub fn to_index(self) -> u16 {
        match self {
            Self::All => 0,
            Self::Hour(hour) => 1 + hour,
            Self::Class(class) => class.saturating_add(1 + HOURS_PER_WEEK),
        }
    }

    pub fn from_index(index: u16) -> Self {
        match index {
            0 => Self::All,
            1..=HOURS_PER_WEEK => Self::Hour(index - 1),
            _ => Self::Class(index - 1 - HOURS_PER_WEEK),
        }
    }

    pub fn to_cell_key(self, [source, target]: [u32; 2]) -> u64 {
        PairCell { source, target, subset: self.to_index() }.to_key()
    }
}

/// Returns the week since 1970 and the hour of that week.
#[inline]
fn split_week(wall_clock: LocalTime) -> (i64, u16) {
    let hour = wall_clock.div_euclid(HOUR) - FIRST_MONDAY_HOUR;
    (hour.div_euclid(HOURS_PER_WEEK.into()), hour.rem_euclid(HOURS_PER_WEEK.into()) as u16)
}

/// One of the cells of [`TimeRequest::Dated`], in one week.
pub struct DatedCell {
    pub index: usize,
    week: i64,
}

impl DatedCell {
    fn to_key(&self) -> u64 {
        let week = (self.week + (1 << (WEEK_BITS - 1))) as u64 % (1 << WEEK_BITS);
        (self.index as u64) << WEEK_BITS | week
    }

    pub fn from_key(key: u64) -> Self {
        let week = (key % (1 << WEEK_BITS)) as i64 - (1 << (WEEK_BITS - 1));
        Self { index: (key >> WEEK_BITS) as usize, week }
    }

    pub fn get_start(&self, hour_of_week: u16) -> LocalTime {
        LocalTime::from_epoch_hour(
            FIRST_MONDAY_HOUR + self.week * i64::from(HOURS_PER_WEEK) + i64::from(hour_of_week),
        )
    }
}

#[derive(Serialize, Deserialize)]
pub enum TimeRequest {
    /// Legs and trips by [`PairCell`] and [`Subset`].
    Weekly {
        has_classes: bool,
        /// Whether legs are also counted in [`Subset::All`]. If nothing is suppressed, it is the sum of the hours.
        counts_link_totals: bool,
    },
    /// Legs by [`DatedCell`], for the keys of some cells of [`Subset::Hour`]. They are sorted.
    Dated(Vec<u64>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct TripTimes {
    pub legs: PairTimes,
    /// From the first pass to the last, for trips that have several.
    pub trips: PairTimes,
    /// These include what is suppressed.
    pub leg_count: u64,
    pub trip_count: u64,
}

impl TripTimes {
    /// Counts the legs and trips of all sites by subset.
    pub fn collect_weekly(catalog: &GlobalCatalog, join: &BlindJoin, job: &mut Job<'_>) -> Result<Self> {
        let counts_link_totals = catalog.policy.min_vehicles > 1;
        let request = TimeRequest::Weekly { has_classes: catalog.classes.len() > 1, counts_link_totals };
        let mut times = join.aggregate_trips::<Self>(&request, job)?;
        if !counts_link_totals {
            times.legs.add_totals(|cell_key| {
                let subset_index = cell_key % PairCell::SUBSET_COUNT as u64;
                matches!(Subset::from_index(subset_index as u16), Subset::Hour(_))
                    .then_some(cell_key - subset_index)
            });
        }
        Ok(times)
    }

    pub fn get_link_times(&self, pair: [u32; 2]) -> TravelTimes {
        TravelTimes::from_entries(self.legs.get_cell(Subset::All.to_cell_key(pair)))
    }

    /// Returns the times of a link's legs in one hour of the week.
    pub fn get_hour_times(&self, pair: [u32; 2], hour: u16) -> TravelTimes {
        TravelTimes::from_entries(self.legs.get_cell(Subset::Hour(hour).to_cell_key(pair)))
    }

    fn count_weekly(
        batch: &TripBatch,
        has_classes: bool,
        counts_link_totals: bool,
        min_vehicles: u32,
    ) -> Self {
        // The first known class stands for the trip, since not every checkpoint need report one.
        let get_class_subset = |trip: &[TripPass]| {
            let find_class = || trip.iter().map(|pass| pass.class).find(|&class| class != 0).unwrap_or(0);
            has_classes.then(|| Subset::Class(find_class()))
        };
        let mut leg_count = 0;
        let legs = count_trip_keys(batch, min_vehicles, |trip, builder| {
            let class_subset = get_class_subset(trip);
            for leg in iter_legs(trip) {
                leg_count += 1;
                if counts_link_totals {
                    builder.add_key(build_pair_key(leg, Subset::All.to_index()));
                }
                builder
                    .add_key(build_pair_key(leg, Subset::Hour(split_week(leg[0].wall_clock()).1).to_index()));
                class_subset.inspect(|subset| builder.add_key(build_pair_key(leg, subset.to_index())));
            }
        });
        let mut trip_count = 0;
        let trips = count_trip_keys(batch, min_vehicles, |trip, builder| {
            if let [first, .., last] = trip {
                trip_count += 1;
                for subset in [Subset::All].into_iter().chain(get_class_subset(trip)) {
                    builder.add_key(build_pair_key([first, last], subset.to_index()));
                }
            }
        });
        Self { legs, trips, leg_count, trip_count }
    }

    fn count_dated(batch: &TripBatch, cell_keys: &[u64], min_vehicles: u32) -> Self {
        let legs = count_trip_keys(batch, min_vehicles, |trip, builder| {
            for leg @ [from, to] in iter_legs(trip) {
                let (week, hour) = split_week(from.wall_clock());
                let cell_key = Subset::Hour(hour).to_cell_key([from.checkpoint, to.checkpoint]);
                if let Ok(index) = cell_keys.binary_search(&cell_key) {
                    builder.add_key(build_time_key(DatedCell { index, week }.to_key(), leg));
                }
            }
        });
        Self { legs, ..Self::default() }
    }
}

impl TripAggregate for TripTimes {
    const NAME: &str = "trip times";
    type Request = TimeRequest;

    fn from_trips(request: &TimeRequest, batch: &TripBatch, min_vehicles: u32) -> Self {
        match request {
            &TimeRequest::Weekly { has_classes, counts_link_totals } => {
                Self::count_weekly(batch, has_classes, counts_link_totals, min_vehicles)
            }
            TimeRequest::Dated(cell_keys) => Self::count_dated(batch, cell_keys, min_vehicles),
        }
    }

    fn merge_disjoint(&mut self, other: Self) {
        self.legs.merge_disjoint(other.legs);
        self.trips.merge_disjoint(other.trips);
        self.leg_count = self.leg_count.saturating_add(other.leg_count);
        self.trip_count = self.trip_count.saturating_add(other.trip_count);
    }

    fn suppress_small_aggregates(&mut self, min_vehicles: u32) {
        self.legs.suppress_small_cells(min_vehicles);
        self.trips.suppress_small_cells(min_vehicles);
    }
}
