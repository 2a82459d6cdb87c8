//! Shards on disk: layout, reads, maintenance and cached aggregates.

mod aggregate_cache;
mod erasure_guards;
pub mod fix_views;
mod id_spellings;
mod integrity;
mod maintenance;
mod record_loss;
mod released_formats;
mod revisions;
mod selection;
pub mod shards;
mod vehicle_classes;
