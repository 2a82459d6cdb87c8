//! Serializes the enum fields of messages, which prost declares as `i32`.

use serde::ser::Error as _;
use serde::{Serialize, Serializer};

/// Serializes `number` as the variant of `Enum` that has that number.
pub fn serialize<Enum: TryFrom<i32> + Serialize, S: Serializer>(
    number: &i32,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let value =
        Enum::try_from(*number).map_err(|_| S::Error::custom(format!("unknown enum value {number}")))?;
    value.serialize(serializer)
}
