//! The packed sort key of a pass, and the limits that its layout implies.

const PASS_INDEX_BITS: u32 = 22;

const SECOND_BITS: u32 = 17;

/// An id with more passes at one site is a tag that stays on a reader, and has no habits.
pub const MAX_PASSES_PER_VEHICLE: usize = 1 << PASS_INDEX_BITS;

pub const MAX_DIRECTED_CHECKPOINTS_PER_SITE: usize = 1 << (u64::BITS - PASS_INDEX_BITS - SECOND_BITS);

/// A pass as an integer that sorts by directed checkpoint and then by time of day.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PassKey(u64);

impl PassKey {
    pub(super) fn new(directed_checkpoint_number: u32, second: i32, pass_index: usize) -> Self {
        Self(
            (u64::from(directed_checkpoint_number) << SECOND_BITS | second as u64) << PASS_INDEX_BITS
                | pass_index as u64,
        )
    }

    pub(super) fn has_same_directed_checkpoint(&self, other: &Self) -> bool {
        (self.0 ^ other.0) >> (PASS_INDEX_BITS + SECOND_BITS) == 0
    }

    pub(super) fn second(self) -> i32 {
        (self.0 >> PASS_INDEX_BITS) as i32 & ((1 << SECOND_BITS) - 1)
    }

    pub(super) fn pass_index(self) -> usize {
        self.0 as usize & ((1 << PASS_INDEX_BITS) - 1)
    }
}
