//! The traits that every stage implements. Nodes, relays and the coordinator know stages only through these.
//!
//! - A *site* holds records and runs a *node*. A *job* runs one [`Stage`] over some sites.
//! - A stage is a sequence of [`Phase`]s. A phase has one *round*, or several if it is an [`IterativePhase`].
//! - In a round the coordinator sends a *broadcast*, each node maps the [`Partition`]s of its records to
//!   *partials* and combines them, and the coordinator reduces the combined partial.
//!
//! Combine must not depend on the order of the partials, which [`merge_sorted`] ensures for lists:
//!
//! ```
//! let mut north_first = vec![1, 5];
//! myrmex_engine::merge_sorted(&mut north_first, vec![2, 9]);
//! let mut south_first = vec![2, 9];
//! myrmex_engine::merge_sorted(&mut south_first, vec![1, 5]);
//! assert_eq!(north_first, [1, 2, 5, 9]);
//! assert_eq!(south_first, north_first);
//! ```

mod comparison;
mod csv_writer;
mod erased_phase;
mod incremental_aggregate;
mod job;
mod map_data;
mod misread_source;
mod output;
mod partition;
mod partition_source;
mod phase;
mod plot;
mod privacy;
mod record_selection;
mod registry;
mod site_catalog;
mod site_tables;
mod stage;
mod state_store;
mod table;
mod table_builder;
mod table_value;
mod transform;
mod visualizations;

pub use comparison::{Baseline, BaselineLoader, StoredResult};
pub use csv_writer::CsvWriter;
pub use erased_phase::{AnyPartial, MapContext, PhaseEntry, PhaseRegistry, PhaseRequirements};
pub use incremental_aggregate::IncrementalAggregate;
pub use job::{Job, Round, RoundExecutor};
pub use map_data::{BaseLayer, HeatMap, HeatMapFrame, LayerStyle, MarkType, Point, RouteStop, Trace};
pub use misread_source::{MisreadPair, MisreadSource};
pub use myrmex_model::collections::merge_sorted;
pub use output::{Feature, Finding, InferredParameter, Layer, StageOutput};
pub use partition::Partition;
pub use partition_source::{ErasedAggregate, PartitionSource, Partitioning};
pub use phase::{Convergence, IterativePhase, Phase, ReduceResult};
pub use plot::{Axis, Matrix, Plot, PlotType, Scale, Series};
pub use privacy::{
    ContributionCounter, Disclosure, LimitViolation, MaskedClock, PrivacyLimits, ReadBudget, Resolution,
    TripRounding, VehicleCounter, VehicleListId, VehicleSample, VehicleSamplePool, meets_min_vehicles,
};
pub use record_selection::{CheckpointVisit, RecordSelection, VehicleSelector};
pub use registry::{Registry, StageEntry};
pub use site_catalog::{ConversionStats, SiteCatalog};
pub use site_tables::{SiteRows, SiteTables, VehicleRowsEnd};
pub use stage::Stage;
pub use state_store::PhaseStateStore;
pub use table::{Row, RowGeometry, Table};
pub use table_builder::{Columns, TableBuilder};
pub use table_value::TableValue;
pub use transform::{FixConverter, PassSink, RecordTransform};
pub use visualizations::Visualizations;
