//! Selects one machine's partition of a site that is spread over several machines.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Part `number` of `count`, 1-based. Options, JSON and SQL all spell it as `2/4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    number: u32,
    count: u32,
}

impl Part {
    pub fn part_count(self) -> u32 {
        self.count
    }

    /// Whether `key` hashes to this part. Existing shards depend on this function, so it must never change.
    pub fn contains_key(self, key: &[u8]) -> bool {
        let [a, b, c, d, ..] = *blake3::hash(key).as_bytes();
        u32::from_le_bytes([a, b, c, d]) % self.count == self.number - 1
    }
}

impl FromStr for Part {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers =
            text.split_once('/').and_then(|(number, count)| number.parse().ok().zip(count.parse().ok()));
        let part = numbers
            .filter(|(number, count)| (1..=*count).contains(number))
            .map(|(number, count)| Self { number, count });
        part.ok_or("give a part like 2/4, counting from 1")
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.count)
    }
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Part {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
