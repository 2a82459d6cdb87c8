//! Results of each stage on synthetic data with known ground truth.

mod ant_colony;
mod calendar;
mod checkpoint_filter;
mod classes_oracle;
pub mod companions;
mod companions_in_fixes;
mod forecast;
mod groups;
mod health;
mod misread_target;
pub mod movement;
mod outliers;
pub mod plates;
mod routines;
pub mod search;
mod stage_trait;
mod timezones;
mod tracks;
pub mod traffic;
