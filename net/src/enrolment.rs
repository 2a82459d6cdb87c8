//! Obtains a member's certificate with a join token, and renews it.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use bytes::Bytes;
use jiff::Timestamp;
use myrmex_proto::enrol_client::EnrolClient;
use myrmex_proto::{JoinRequest, RenewRequest, Token};
use myrmex_support::lock_mutex;
use myrmex_support::secure_fs::{self, OverwritePolicy};
use rcgen::{CertificateParams, KeyPair};
use tonic::{Code, Status};

use crate::identity::{IDENTITY_FILE, Identity, generate_key};
use crate::transport::{DEFAULT_PORT, Dialer, with_default_port};
use crate::{tls, token};

/// Stores the key while a join request is in flight, so that a lost response does not waste the token.
const PENDING_KEY_FILE: &str = "joining.key";

fn create_signing_request(key: &KeyPair) -> Result<Bytes> {
    Ok(CertificateParams::default().serialize_request(key)?.der().to_vec().into())
}

fn fingerprint_token(token: &Token) -> String {
    token::compute_proof(&token.secret, b"").to_hex()[..16].to_owned()
}

/// Whether `error` is a refusal by the coordinator rather than a connection failure. A refusal is not
/// retryable.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Status>().is_some_and(|status| status.code() == Code::PermissionDenied)
}

/// Redeems `token`, unless `directory` has already joined with it. An existing identity is replaced only
/// after the coordinator has accepted the request.
pub async fn redeem_token(
    directory: &Path,
    token: &Token,
    address: Option<&str>,
    dial: &Dialer,
) -> Result<Identity> {
    if let Some(identity) = Identity::read_from_directory(directory)? {
        if identity.invitation == fingerprint_token(token) {
            return Ok(identity);
        }
        if identity.name != token.name {
            let file = directory.join(IDENTITY_FILE);
            let current_name = identity.name;
            let token_name = &token.name;
            let message = format!(
                "this is the directory of {current_name}, and the token is for {token_name}; to rename it, remove {}",
                file.display()
            );
            return Err(Status::permission_denied(message).into());
        }
    }
    secure_fs::create_directory(directory)?;
    let pending_key_path = directory.join(PENDING_KEY_FILE);
    if !pending_key_path.exists() {
        secure_fs::write_atomically(
            &pending_key_path,
            &generate_key()?.serialize_der(),
            OverwritePolicy::Refuse,
        )?;
    }
    let key = KeyPair::try_from(std::fs::read(&pending_key_path)?)?;
    let signing_request = create_signing_request(&key)?;
    let proof = token::compute_proof(&token.secret, &signing_request).as_bytes().to_vec().into();
    let mut upstream = token.upstream.clone().unwrap_or_default();
    upstream.address = address.map_or(upstream.address, |address| with_default_port(address, DEFAULT_PORT));

    let mut enrol = EnrolClient::new(tls::open_channel(dial, &upstream, None).await?);
    let issued = enrol.join(JoinRequest { name: token.name.clone(), signing_request, proof }).await?;
    let mut identity = Identity::new(&token.name, upstream, &key, issued.get_ref())?;
    identity.invitation = fingerprint_token(token);
    identity.write_to_directory(directory)?;
    std::fs::remove_file(pending_key_path)?;
    Ok(identity)
}

/// A member's current identity, with the directory and dialer needed to renew it.
pub struct Credentials {
    directory: PathBuf,
    identity: Mutex<Identity>,
    pub dial: Dialer,
}

impl Credentials {
    pub fn new(directory: &Path, identity: Identity, dial: Dialer) -> Self {
        Self { directory: directory.to_owned(), identity: Mutex::new(identity), dial }
    }

    pub fn get_identity(&self) -> Identity {
        lock_mutex(&self.identity).clone()
    }

    /// Connects without a client certificate, since that may have expired.
    pub async fn connect_enrol_client(&self) -> Result<EnrolClient<tonic::transport::Channel>> {
        Ok(EnrolClient::new(tls::open_channel(&self.dial, &self.get_identity().to_upstream(), None).await?))
    }

    /// Fails with a refusal if the member has been revoked.
    pub async fn renew_certificate(&self) -> Result<()> {
        let previous = self.get_identity();
        let key = KeyPair::try_from(&previous.key[..])?;
        let issued = self
            .connect_enrol_client()
            .await?
            .renew(RenewRequest { signing_request: create_signing_request(&key)? })
            .await?;
        let mut renewed = Identity::new(&previous.name, previous.to_upstream(), &key, issued.get_ref())?;
        renewed.invitation = previous.invitation;
        tracing::info!(expires = %renewed.expires, "renewed the certificate");
        // The key is unchanged, so a full disk or a read-only directory costs only another renewal.
        if let Err(error) = renewed.write_to_directory(&self.directory) {
            tracing::warn!(error = format!("{error:#}"), "cannot store the renewed certificate");
        }
        *lock_mutex(&self.identity) = renewed;
        Ok(())
    }

    /// Returns an error only if renewal is refused, or fails after the certificate has expired.
    pub async fn renew_if_due(&self) -> Result<()> {
        let Identity { renew_at, expires, .. } = self.get_identity();
        if Timestamp::now() < renew_at {
            return Ok(());
        }
        self.renew_certificate().await.or_else(|error| {
            if is_refusal(&error) || Timestamp::now() >= expires { Err(error) } else { Ok(()) }
        })
    }

    pub async fn connect(&self) -> Result<tonic::transport::Channel> {
        self.renew_if_due().await?;
        let identity = self.get_identity();
        tls::open_channel(&self.dial, &identity.to_upstream(), Some(&identity)).await
    }
}
