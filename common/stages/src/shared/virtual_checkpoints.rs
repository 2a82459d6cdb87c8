//! Virtual checkpoints, which let the stages on passes read fixes: each entry into a grid cell is a pass.
//!
//! A node that runs [`VirtualCheckpointPhase`] replaces its fixes with passes for the rest of the job. Each cell is then a
//! checkpoint, and the heading across its border is a direction.

use std::sync::LazyLock;

use clap::{Args, Command, FromArgMatches};
use serde::{Deserialize, Serialize};

use super::global_catalog::GlobalCatalog;
use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase, RecordTransform, Resolution};
use myrmex_model::format::{compute_ratio, format_count};
use myrmex_model::geometry::Position;
use myrmex_model::grid::{CellId, CellVisit, Grid, RasterizeOptions, validate_cell_size};
use myrmex_model::record::{Checkpoint, Fix};
use myrmex_model::track::{CleaningOptions, CleaningStats, CoordinateSystem, TrackPoint};
use myrmex_model::units::{Metres, Milliseconds, Quantity};
use myrmex_model::{Error, Result};

/// The label for an unknown direction, then those of [`myrmex_model::grid::Heading`] in order.
pub(super) const DIRECTIONS: [&str; 5] = ["", "east", "north", "south", "west"];

/// Four cells meet at a corner, and position noise moves a vehicle that is parked there through all of them.
const RECENT_CELL_COUNT: usize = 4;

#[derive(Clone, Debug, Args, Serialize, Deserialize)]
#[command(next_help_heading = "Passes from fixes")]
pub struct VirtualCheckpointOptions {
    /// Where the records are fixes, entering a cell of this side is a pass
    #[arg(long, value_name = "LENGTH", default_value = "600m")]
    pub cell: Quantity<Metres>,

    /// Between two fixes at most this far apart, a vehicle is taken to have gone straight
    #[arg(long, value_name = "DURATION", default_value = "15min")]
    pub max_gap: Quantity<Milliseconds>,
}

/// The stages on passes have a `--max-speed` of their own, so cleaning keeps its defaults.
static DEFAULT_CLEANING: LazyLock<CleaningOptions> = LazyLock::new(|| {
    let defaults = CleaningOptions::augment_args(Command::new("gates")).get_matches_from(["gates"]);
    CleaningOptions::from_arg_matches(&defaults).expect("every option of cleaning has a default")
});

impl VirtualCheckpointOptions {
    pub fn validate_options(&self) -> Result<()> {
        validate_cell_size(self.cell)
    }

    fn build_grid(&self, coordinate_system: CoordinateSystem) -> Grid {
        Grid { metres: self.cell.amount(), coordinate_system }
    }

    /// Visits one vehicle's entries into cells, except returns to a cell that it has just left. `track` is a
    /// scratch buffer.
    pub(super) fn visit_entries(
        &self,
        fixes: &[Fix],
        coordinate_system: CoordinateSystem,
        track: &mut Vec<TrackPoint>,
        mut visit: impl FnMut(CellVisit),
    ) -> CleaningStats {
        let rasterize_options =
            RasterizeOptions { max_gap: self.max_gap, cleaning: DEFAULT_CLEANING.clone() };
        let stats = rasterize_options.clean_track(fixes, coordinate_system, track);
        let max_gap = rasterize_options.max_gap.to_duration();
        let mut recent: Vec<CellVisit> = Vec::new();
        for section in rasterize_options.split_at_gaps(track) {
            self.build_grid(coordinate_system).rasterize_track(section, |cell_visit| {
                let earlier = recent
                    .iter()
                    .position(|other| other.cell_id == cell_visit.cell_id)
                    .map(|index| recent.remove(index));
                if earlier.is_none_or(|earlier| cell_visit.instants[0] - earlier.instants[1] > max_gap) {
                    visit(cell_visit);
                }
                recent.insert(0, cell_visit);
                recent.truncate(RECENT_CELL_COUNT);
            });
        }
        stats
    }

    /// Returns the checkpoint of `cell`. It is named by its centre, so that it is equal at every site.
    pub(super) fn build_checkpoint(&self, cell: CellId, coordinate_system: CoordinateSystem) -> Checkpoint {
        let [x, y] = self.build_grid(coordinate_system).compute_centre(cell);
        let format_coordinate = |number: f64, [positive, negative]: [char; 2]| {
            let decimals = if self.cell.amount() < 50.0 { 7 } else { 4 };
            format!("{:.decimals$}{}", number.abs(), if number < 0.0 { negative } else { positive })
        };
        match coordinate_system {
            CoordinateSystem::Planar => Checkpoint { name: format!("x {x} y {y}"), position: None },
            CoordinateSystem::Geographic => Checkpoint {
                name: format!("{} {}", format_coordinate(y, ['N', 'S']), format_coordinate(x, ['E', 'W'])),
                position: Some(Position { lon: x, lat: y }),
            },
        }
    }

    /// Returns the catalog of the sites' passes. If the sites hold fixes, converts them to passes first.
    pub fn build_catalog(&self, job: &mut Job<'_>, shared_checkpoints: bool) -> Result<GlobalCatalog> {
        let catalog = GlobalCatalog::collect_from_sites(job, shared_checkpoints)?;
        if !catalog.get_record_kind()?.is_fixes() {
            return Ok(catalog);
        }
        job.run_round::<VirtualCheckpointPhase>(self)?;
        let catalog = GlobalCatalog::collect_from_sites(job, true)?;
        if catalog.count_records() == 0 {
            return Err(Error::Invalid(format!(
                "no cell of {} was entered by enough vehicles to leave its site: try a larger --cell",
                self.cell
            )));
        }
        Ok(catalog)
    }
}

impl GlobalCatalog {
    /// Returns a sentence, with a trailing space, on how the passes were derived from fixes. Empty if the
    /// input was passes.
    pub fn describe_fix_conversion(&self) -> String {
        let conversions = self.sites.iter().filter_map(|entry| entry.site.conversion);
        let fix_count = conversions.clone().map(|stats| stats.clean_fix_count).fold(0, u64::saturating_add);
        let withheld =
            conversions.clone().map(|stats| stats.suppressed_pass_count).fold(0, u64::saturating_add);
        let withheld = match 100.0 * compute_ratio(withheld, withheld.saturating_add(self.count_records())) {
            0.0 => String::new(),
            percent => format!("; the sites withheld {percent:.2}% of them, in cells of too few vehicles"),
        };
        let fixes = format_count(fix_count, "clean fix");
        let cells = format_count(self.checkpoints.len(), "cell");
        let sentence = format!("{fixes} made a pass for each entry into one of {cells}{withheld}. ");
        if conversions.count() > 0 { sentence } else { String::new() }
    }
}

/// The phase that converts fixes to passes.
pub struct VirtualCheckpointPhase;

impl Phase for VirtualCheckpointPhase {
    const NAME: &str = "gates";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    const IS_STATEFUL: bool = true;
    type Broadcast = VirtualCheckpointOptions;
    type Partial = ();
    type State = Option<VirtualCheckpointOptions>;

    fn get_partitioning(_: &VirtualCheckpointOptions) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn get_resolutions(options: &VirtualCheckpointOptions) -> Vec<Resolution> {
        vec![Resolution::VehicleCell { metres: options.cell.amount() }]
    }

    fn map(
        options: &VirtualCheckpointOptions,
        partition: &Partition<'_>,
        state: &mut Option<VirtualCheckpointOptions>,
    ) -> Result<()> {
        partition.site.require_record_type::<Fix>()?;
        options.validate_options()?;
        *state = Some(options.clone());
        Ok(())
    }

    fn get_transform(states: &[Option<VirtualCheckpointOptions>]) -> Option<RecordTransform> {
        Some(RecordTransform::ConvertFixes(Box::new(states.first()?.clone()?)))
    }

    fn combine((): &mut (), (): ()) {}
}
