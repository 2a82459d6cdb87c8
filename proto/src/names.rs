//! The names by which enum values appear in JSON, SQL, metrics and the terminal.

use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::generated::{ErasureState, JobState, MemberState, Role};
use crate::states::SiteState;

/// Implements the conversions between the variants of an enum and their external names.
macro_rules! impl_external_names {
    ($type:ident { $($variant:ident = $name:literal),+ $(,)? }) => {
        impl $type {
            pub const ALL: [Self; [$($name),+].len()] = [$(Self::$variant),+];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),+
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.into_iter().find(|value| value.name() == name)
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let name = String::deserialize(deserializer)?;
                Self::from_name(&name).ok_or_else(|| D::Error::unknown_variant(&name, &[$($name),+]))
            }
        }
    };
}

impl_external_names!(Role { Node = "node", Relay = "relay", Operator = "operator" });

impl_external_names!(JobState {
    Queued = "queued",
    Running = "running",
    Done = "done",
    Partial = "partial",
    Failed = "failed",
    Cancelled = "cancelled",
});

impl_external_names!(MemberState {
    Invited = "invited",
    Expired = "expired",
    Online = "online",
    Offline = "offline",
    Enrolled = "enrolled",
    Revoked = "revoked",
});

impl_external_names!(SiteState { Offline = "away", Working = "working", Done = "done" });

impl_external_names!(ErasureState { Pending = "pending", Confirmed = "confirmed", Failed = "failed" });
