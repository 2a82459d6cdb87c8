//! Packs a record's colour and vehicle class into one 16-bit *appearance*, for which a pass has room.

/// The limit on the product of a site's colour and class counts, each including the unknown value.
pub const MAX_APPEARANCES: usize = u16::MAX as usize;

/// Converts between an appearance and indexes into a site's lists of colours and classes. In both lists, 0 is
/// the index of the empty string, which means unknown.
#[derive(Clone, Copy, Debug)]
pub struct AppearanceCodec {
    class_count: u16,
}

impl AppearanceCodec {
    /// `class_count` is the length of the list of classes.
    #[inline]
    pub fn new(class_count: usize) -> Self {
        Self { class_count: class_count.clamp(1, MAX_APPEARANCES) as u16 }
    }

    #[inline]
    pub fn has_classes(self) -> bool {
        self.class_count > 1
    }

    /// Returns `u16::MAX` if either index is.
    #[inline]
    pub fn pack_indexes(self, colour: u16, class: u16) -> u16 {
        colour.saturating_mul(self.class_count).saturating_add(class)
    }

    #[inline]
    pub fn get_colour(self, appearance: u16) -> u16 {
        if self.has_classes() { appearance / self.class_count } else { appearance }
    }

    #[inline]
    pub fn get_class(self, appearance: u16) -> u16 {
        if self.has_classes() { appearance % self.class_count } else { 0 }
    }
}
