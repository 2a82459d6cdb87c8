//! The kinds of label, which are the dictionary-encoded attributes of a record.

/// The kinds of text that a record holds as an index, apart from its plate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LabelKind {
    Checkpoint,
    Direction,
    Colour,
    Class,
}

impl LabelKind {
    pub const COUNT: usize = 4;
    pub const ALL: [Self; Self::COUNT] = [Self::Checkpoint, Self::Direction, Self::Colour, Self::Class];

    pub fn name(self) -> &'static str {
        ["checkpoint", "direction", "colour", "class"][self as usize]
    }
}
