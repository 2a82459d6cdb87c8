//! The phase in which sites send each vehicle's habits, and Reduce joins them into routines.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::habit::VehicleHabits;
use super::habit_export::HabitExporter;
use super::habit_request::HabitRequest;
use super::habit_search::{Background, HabitSearch};
use super::pass_key::MAX_PASSES_PER_VEHICLE;
use super::routine::Routine;
use super::routine_assembly::RoutineAssembler;
use super::schedule::DayTime;
use super::site_context::SiteContext;
use crate::shared::calendar::ReportingCalendar;
use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase, Resolution, merge_sorted};
use myrmex_model::Result;
use myrmex_model::format::compute_ratio;
use myrmex_model::record::Pass;

/// Separates the secrets of this phase from the other uses of a vehicle's seal.
const SECRET_DOMAIN: i64 = i64::from_be_bytes(*b"routines");

#[derive(Default, Serialize, Deserialize)]
pub struct HabitPartial {
    /// Sorted.
    vehicles: Vec<VehicleHabits>,
    counts: VehicleCounts,
}

/// Summed over the sites, so a vehicle counts once for each site that saw it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct VehicleCounts {
    pub total: u64,
    /// Those whose first and last date are at least one cycle apart.
    pub returning: u64,
}

pub struct HabitOutput {
    /// The candidates, before any threshold; sorted by vehicle.
    pub routines: Vec<Routine>,
    /// The same for each replicate of the null model.
    pub null_routines: Vec<Vec<Routine>>,
    pub vehicle_counts: VehicleCounts,
    pub habitual_vehicle_count: usize,
    /// Over the vehicles with a habit, the mean fraction of their passes that lie in their largest class.
    pub accuracy: f64,
}

pub struct HabitPhase;

impl Phase for HabitPhase {
    const NAME: &str = "habits";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = HabitRequest;
    type Partial = HabitPartial;
    type State = ();

    fn get_partitioning(_: &HabitRequest) -> Partitioning {
        Partitioning::ByVehicle { by_instant: false }
    }

    fn get_resolutions(request: &HabitRequest) -> Vec<Resolution> {
        vec![
            Resolution::TimeScale {
                option: "--time-scale",
                minutes: f64::from(request.recurrence.radius_seconds) / 60.0,
            },
            request.min_significance.to_resolution(),
        ]
    }

    fn map(request: &HabitRequest, partition: &Partition<'_>, (): &mut ()) -> Result<HabitPartial> {
        let context = SiteContext::new(request, partition)?;
        let mut search = HabitSearch::new(request, &context);
        let mut exporter = HabitExporter::new(request, context.index_map);
        let mut partial = HabitPartial::default();
        let get_time = |pass: &Pass| DayTime::from_wall_clock(pass.wall_clock());
        partition.scan_passes(|passes| {
            partial.counts.total += 1;
            let first_date = get_time(&passes[0]).date;
            let mut dates = passes.iter().scan([first_date; 2], |[earliest, latest], pass| {
                *earliest = get_time(pass).date.min(*earliest);
                *latest = get_time(pass).date.max(*latest);
                Some(*latest - *earliest)
            });
            if passes.len() > MAX_PASSES_PER_VEHICLE
                || !dates.any(|span| span >= request.recurrence.get_cycle_day_count())
            {
                return;
            }
            partial.counts.returning += 1;
            let plate = partition.get_plate(&passes[0]);
            let derive_secret = |replicate: u8, purpose: i64| {
                plate.secret.derive_token(&[SECRET_DOMAIN, replicate.into(), purpose])
            };

            search.find_habits(passes, Background::Observed, get_time);
            if !search.found.habits.is_empty() {
                let mut habits =
                    exporter.export_habits(&mut search.found, 0, plate.vehicle.0, derive_secret(0, 0));
                if plate.vehicle.0 as u32 <= request.accuracy_sample_bound {
                    habits.class_concentration =
                        Some((context.count_largest_class(passes), passes.len() as u32));
                }
                partial.vehicles.push(habits);
            }

            let null_model = request.null_model;
            let mut uncertain_passes = None;
            for replicate in 1..=null_model.replicate_count {
                let token = derive_secret(replicate, 1);
                if !null_model.is_sampled(token) {
                    continue;
                }
                let passes = uncertain_passes
                    .get_or_insert_with(|| search.remove_certain_directed_checkpoints(passes));
                let seed = derive_secret(replicate, 2);
                let background = Background::Uniform { day_seconds: null_model.day_seconds };
                search.find_habits(passes, background, |pass| null_model.rotate_time(get_time(pass), seed));
                if !search.found.habits.is_empty() {
                    let secret = derive_secret(replicate, 0);
                    partial.vehicles.push(exporter.export_habits(
                        &mut search.found,
                        replicate,
                        token,
                        secret,
                    ));
                }
            }
        })?;
        partial.vehicles.sort();
        Ok(partial)
    }

    fn combine(into: &mut HabitPartial, HabitPartial { vehicles, counts }: HabitPartial) {
        merge_sorted(&mut into.vehicles, vehicles);
        into.counts.total = into.counts.total.saturating_add(counts.total);
        into.counts.returning = into.counts.returning.saturating_add(counts.returning);
    }
}

impl HabitPhase {
    /// Collects the vehicles' habits, and joins them into routines.
    pub fn find_routines(
        job: &mut Job<'_>,
        request: &HabitRequest,
        calendar: &ReportingCalendar,
        direction_count: usize,
    ) -> Result<HabitOutput> {
        let partial = job.run_round::<Self>(request)?;
        let assembler = RoutineAssembler::new(request, calendar, direction_count);
        let list_vehicles = |replicate: u8| -> Vec<&[VehicleHabits]> {
            let vehicles = partial
                .vehicles
                .chunk_by(|left, right| (left.replicate, left.id) == (right.replicate, right.id));
            vehicles.filter(|sites| sites[0].replicate == replicate).collect()
        };
        let assemble_all = |vehicles: &[&[VehicleHabits]]| -> Result<Vec<Routine>> {
            let routines: Vec<_> =
                vehicles.par_iter().map(|sites| assembler.assemble_routines(sites)).collect::<Result<_>>()?;
            Ok(routines.into_iter().flatten().collect())
        };
        let vehicles = list_vehicles(0);
        let accuracies = vehicles.iter().filter_map(|sites| {
            let concentrations = || sites.iter().filter_map(|site| site.class_concentration);
            let largest_class = concentrations().map(|(largest_class, _)| largest_class).max()?;
            Some(compute_ratio(
                largest_class.into(),
                concentrations().map(|(_, pass_count)| u64::from(pass_count)).sum(),
            ))
        });
        let replicates = 1..=request.null_model.replicate_count;
        Ok(HabitOutput {
            routines: assemble_all(&vehicles)?,
            null_routines: replicates
                .map(|replicate| assemble_all(&list_vehicles(replicate)))
                .collect::<Result<_>>()?,
            vehicle_counts: partial.counts,
            habitual_vehicle_count: vehicles.len(),
            accuracy: accuracies.clone().sum::<f64>() / accuracies.count().max(1) as f64,
        })
    }
}
