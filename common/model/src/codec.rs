//! The encoding of broadcasts and partials: bincode, then zstd.
//!
//! Bincode is not self-describing, so the encoding is only for the network and for caches. No other release
//! reads it.

use ciborium::Value as Cbor;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result};

/// Increment this with any change to the gRPC contract, to a type that a phase sends, or to an incremental
/// aggregate.
pub const PROTOCOL_VERSION: u32 = 5;

/// The maximum size of one value, compressed or not. Without a limit, a corrupt length aborts the process.
pub const MAX_BYTES: usize = 2 << 30;

const COMPRESSION_LEVEL: i32 = 3;

/// A value that can be sent over the network.
pub trait WireValue: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> WireValue for T {}

fn make_config() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<MAX_BYTES>()
}

fn make_malformed_error(cause: impl ToString) -> Error {
    Error::Malformed(cause.to_string())
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    zstd::bulk::compress(&encode_uncompressed(value)?, COMPRESSION_LEVEL).map_err(make_malformed_error)
}

/// Encodes without compression, for data that stays on this machine.
pub fn encode_uncompressed(value: &impl Serialize) -> Result<Vec<u8>> {
    bincode::serde::encode_to_vec(value, make_config()).map_err(make_malformed_error)
}

/// Returns the decompressed size that the zstd frame declares. Decompression enforces it.
pub fn read_decompressed_size(bytes: &[u8]) -> Result<usize> {
    let declared_size = zstd::zstd_safe::get_frame_content_size(bytes)
        .ok()
        .flatten()
        .filter(|&size| size <= MAX_BYTES as u64);
    declared_size
        .map(|size| size as usize)
        .ok_or_else(|| make_malformed_error("it does not state a size within the limit"))
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    decode_uncompressed(
        &zstd::bulk::decompress(bytes, read_decompressed_size(bytes)?).map_err(make_malformed_error)?,
    )
}

pub fn decode_uncompressed<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let (value, bytes_read) =
        bincode::serde::borrow_decode_from_slice(bytes, make_config()).map_err(make_malformed_error)?;
    if bytes_read == bytes.len() {
        Ok(value)
    } else {
        Err(make_malformed_error(format!(
            "the encoded value ends after {bytes_read} of {} bytes",
            bytes.len()
        )))
    }
}

/// Decodes `bytes` as a `T`, and returns all of its fields for inspection. A map whose keys are not text becomes
/// a list of key-value pairs.
pub fn decode_to_json<T: WireValue>(bytes: &[u8]) -> Result<Value> {
    // JSON's own serializer refuses such keys.
    Ok(convert_to_json(Cbor::serialized(&decode::<T>(bytes)?).map_err(make_malformed_error)?))
}

fn convert_to_json(value: Cbor) -> Value {
    match value {
        Cbor::Array(items) => items.into_iter().map(convert_to_json).collect(),
        Cbor::Map(entries) if entries.iter().all(|(key, _)| key.is_text()) => {
            let convert_entry =
                |(key, value): (Cbor, _)| Some((key.into_text().ok()?, convert_to_json(value)));
            Value::Object(entries.into_iter().filter_map(convert_entry).collect())
        }
        Cbor::Map(entries) => {
            entries.into_iter().map(|(key, value)| Value::from([key, value].map(convert_to_json))).collect()
        }
        scalar => serde_json::json!(scalar),
    }
}

/// For `#[serde(with)]`: encodes a long list as its raw memory, which only the same machine can decode.
pub mod verbatim {
    use bytemuck::Pod;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<T: Pod, S: Serializer>(list: &[T], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(list))
    }

    pub fn deserialize<'de, T: Pod, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
        <&[u8]>::deserialize(deserializer).map(bytemuck::pod_collect_to_vec)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn value_round_trips_and_corrupt_bytes_are_rejected() {
        let bytes = encode(&("gate", vec![1u64, 1 << 40])).unwrap();
        assert_eq!(decode::<(String, Vec<u64>)>(&bytes).unwrap(), ("gate".into(), vec![1, 1 << 40]));
        assert!(decode::<(String, Vec<u64>)>(&bytes[..bytes.len() - 1]).is_err());
        assert!(decode::<String>(&bytes).is_err());
    }

    #[test]
    fn maps_with_any_keys_convert_to_json() {
        type Maps = (BTreeMap<String, Option<u64>>, BTreeMap<(i32, bool), f64>);
        let maps: Maps = ([("a".into(), Some(u64::MAX))].into(), [((-1, true), 0.5)].into());
        let expected = serde_json::json!([{ "a": u64::MAX }, [[[-1, true], 0.5]]]);
        assert_eq!(decode_to_json::<Maps>(&encode(&maps).unwrap()).unwrap(), expected);
    }

    #[test]
    fn oversized_length_prefix_is_rejected() {
        assert!(decode::<String>(&encode(&(u64::MAX / 2)).unwrap()).is_err());
    }
}
