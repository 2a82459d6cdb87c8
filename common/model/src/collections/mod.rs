//! General-purpose collections and operations on them.

mod interner;
mod intervals;
mod sorted_merge;

pub use interner::Interner;
pub use intervals::find_containing_interval;
pub use sorted_merge::{merge_sorted, merge_sorted_by, merge_sorted_combining, merge_sorted_distinct};
