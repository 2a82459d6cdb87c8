//! A member's key and certificate, and the file that stores them.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use myrmex_proto::{IssuedCertificate, Role, Upstream};
use myrmex_support::secure_fs::{self, OverwritePolicy};
use rcgen::{KeyPair, PKCS_ED25519};
use serde::{Deserialize, Serialize};

pub(crate) const IDENTITY_FILE: &str = "identity.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    format: u32,
    pub name: String,
    pub role: Role,
    /// Address of the upstream server, which `server_name` also identifies.
    pub address: String,
    server_name: String,
    pub renew_at: Timestamp,
    pub expires: Timestamp,
    /// Fingerprint of the token that was used to join, to distinguish it from a new token.
    pub(crate) invitation: String,
    #[serde(with = "base64_bytes")]
    authority_subject: Vec<u8>,
    #[serde(with = "base64_bytes")]
    authority_key: Vec<u8>,
    #[serde(with = "base64_bytes")]
    pub(crate) certificate: Vec<u8>,
    /// PKCS #8.
    #[serde(with = "base64_bytes")]
    pub(crate) key: Vec<u8>,
}

mod base64_bytes {
    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

pub fn generate_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ED25519)?)
}

impl Identity {
    pub fn new(name: &str, upstream: Upstream, key: &KeyPair, issued: &IssuedCertificate) -> Result<Self> {
        let now = Timestamp::now();
        let ttl = Duration::from_secs(issued.ttl_seconds);
        Ok(Self {
            format: FORMAT_VERSION,
            name: name.into(),
            role: issued.role(),
            address: upstream.address,
            server_name: upstream.server_name,
            renew_at: now.checked_add(ttl / 2)?,
            expires: now.checked_add(ttl)?,
            invitation: String::new(),
            authority_subject: upstream.authority_subject.into(),
            authority_key: upstream.authority_key.into(),
            certificate: issued.certificate.to_vec(),
            key: key.serialize_der(),
        })
    }

    pub fn to_upstream(&self) -> Upstream {
        Upstream {
            address: self.address.clone(),
            server_name: self.server_name.clone(),
            authority_subject: self.authority_subject.clone().into(),
            authority_key: self.authority_key.clone().into(),
        }
    }

    /// Returns `None` if `directory` has not joined a cluster.
    pub fn read_from_directory(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(IDENTITY_FILE);
        let read = || {
            if !path.try_exists()? {
                return Ok(None);
            }
            let json: serde_json::Value = serde_json::from_slice(&std::fs::read(&path)?)?;
            ensure!(
                json["format"] == FORMAT_VERSION,
                "unsupported format {}, expected {FORMAT_VERSION}: upgrade Myrmex",
                json["format"]
            );
            Ok(Some(serde_json::from_value(json)?))
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn write_to_directory(&self, directory: &Path) -> Result<()> {
        secure_fs::write_atomically(
            &directory.join(IDENTITY_FILE),
            &serde_json::to_vec_pretty(self)?,
            OverwritePolicy::Replace,
        )
    }
}
