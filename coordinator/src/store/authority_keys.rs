//! The key material that a store is created with.

/// The keys are PKCS #8, and the certificate is DER. `local_key` is that of the local operator.
pub struct AuthorityKeys {
    pub key: Vec<u8>,
    pub certificate: Vec<u8>,
    pub local_key: Vec<u8>,
}
