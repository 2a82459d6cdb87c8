//! Invites, enrols, renews and revokes members. All methods block.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use myrmex_net::{membership, tls, token};
use myrmex_proto::{InviteRequest, IssuedCertificate, JoinRequest, Member, RevokeResponse, Role, Token};
use myrmex_support::lock_mutex;
use rcgen::{CertificateSigningRequestParams, PublicKey, PublicKeyData};
use tonic::Status;

use super::coordinator::Coordinator;
use crate::store::{LOCAL_OPERATOR, StoredMember};

const MAX_NAME_CHARS: usize = 64;

fn deny_permission(reason: &str) -> anyhow::Error {
    Status::permission_denied(reason).into()
}

/// Verifies the signature of `signing_request`, and returns its public key and the hash of that key.
fn parse_signing_request(signing_request: &[u8]) -> Result<(PublicKey, String)> {
    let request = CertificateSigningRequestParams::from_der(&signing_request.into());
    let key = request
        .map_err(|_| deny_permission("signing_request is not a valid certificate signing request"))?
        .public_key;
    let hash = tls::hash_public_key(&key.subject_public_key_info());
    Ok((key, hash))
}

impl Coordinator {
    /// Applies `change` under the membership lock, and updates the hub before returning.
    pub(super) fn update_members<T>(&self, change: impl FnOnce(Vec<StoredMember>) -> Result<T>) -> Result<T> {
        let _guard = lock_mutex(&self.membership_lock);
        let changed = change(self.store.list_members()?)?;
        self.hub.set_members(self.list_active_members()?);
        Ok(changed)
    }

    fn list_active_members(&self) -> Result<Vec<Member>> {
        Ok(self
            .store
            .list_members()?
            .into_iter()
            .filter(StoredMember::is_active)
            .map(|stored| stored.member)
            .collect())
    }

    pub(super) fn invite_member(&self, request: &InviteRequest, operator: &str) -> Result<String> {
        let InviteRequest { name, via, .. } = request;
        let has_valid_characters = name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
            && name.starts_with(char::is_alphanumeric);
        ensure!(
            has_valid_characters && name.chars().count() <= MAX_NAME_CHARS,
            "invalid name {name:?}: use up to {MAX_NAME_CHARS} letters, digits, hyphens, underscores and dots, and begin with a letter or digit"
        );
        ensure!(
            via.is_empty() || request.role() != Role::Operator,
            "operators dial the coordinator itself: omit --via {via}"
        );
        let expires_at = Timestamp::now()
            .checked_add(Duration::from_secs(request.ttl_seconds))
            .ok()
            .context("--expires exceeds the range of timestamps")?;
        self.update_members(|members| {
            if members.iter().any(|stored| stored.member.name == *name && stored.is_active()) {
                bail!(Status::already_exists(format!(
                    "{name} has joined already; to replace it, revoke it first"
                )));
            }
            let address = if via.is_empty() {
                self.advertised.clone()
            } else {
                self.find_relay_address(&members, via)?
            };
            let secret = myrmex_support::generate_random_bytes::<16>()?;
            let member =
                Member { name: name.clone(), role: request.role, key: String::new(), via: via.clone() };
            self.store.insert_invitation(&member, operator, &secret, expires_at)?;
            let upstream = Some(self.authority.build_upstream(via, address)?);
            Ok(token::encode_token(&Token {
                name: name.clone(),
                upstream,
                role: request.role,
                secret: secret.to_vec().into(),
            }))
        })
    }

    fn find_relay_address(&self, members: &[StoredMember], name: &str) -> Result<String> {
        let is_named_relay = |stored: &&StoredMember| {
            stored.member.name == name && stored.member.role() == Role::Relay && !stored.is_revoked
        };
        let relay =
            members.iter().find(is_named_relay).with_context(|| format!("there is no relay named {name}"))?;
        let status = self.hub.get_online_members().get(name).or(relay.status.as_ref()).cloned();
        // The relay may be starting, so the status is one that the caller retries.
        let not_attached_error = || {
            Status::unavailable(format!(
                "relay {name} has not attached yet, so its address is not known: start it first"
            ))
        };
        Ok(status.ok_or_else(not_attached_error)?.address)
    }

    /// Enrols the holder of a token. An error does not tell an unauthenticated peer whether the name exists.
    pub(super) fn join_member(&self, request: &JoinRequest) -> Result<IssuedCertificate> {
        let (key, hash) = parse_signing_request(&request.signing_request)?;
        let invalid_token_error =
            || deny_permission("the token has been used, replaced or revoked: ask for a new one");
        self.update_members(|members| {
            let stored = members
                .into_iter()
                .find(|stored| stored.member.name == request.name && !stored.is_revoked)
                .ok_or_else(invalid_token_error)?;
            // A request with the enrolled key is a retry by a node that missed the response.
            if stored.member.key != hash {
                let (secret, expires_at) = stored.invitation.as_ref().ok_or_else(invalid_token_error)?;
                // Hashes are compared in constant time.
                if token::compute_proof(secret, &request.signing_request) != request.proof[..] {
                    return Err(invalid_token_error());
                }
                if Timestamp::now() > *expires_at {
                    return Err(deny_permission("the token has expired: ask for a new one"));
                }
                self.store.enrol_member(&Member { key: hash, ..stored.member.clone() })?;
                tracing::info!(member = request.name, role = stored.member.role().name(), "joined");
            }
            self.authority.issue_certificate(&stored.member, &key)
        })
    }

    pub(super) fn renew_certificate(&self, signing_request: &[u8]) -> Result<IssuedCertificate> {
        let (key, hash) = parse_signing_request(signing_request)?;
        let member = self.hub.find_member(|member| member.key == hash);
        let revoked = || {
            deny_permission(
                "this member has been revoked, or is not known to the coordinator: join again with a new token",
            )
        };
        self.authority.issue_certificate(&member.ok_or_else(revoked)?, &key)
    }

    /// Revokes `name` with its open invitations and unfinished jobs. Members that it invited and that have
    /// joined remain.
    pub(super) fn revoke_member(&self, name: &str, operator: &str) -> Result<RevokeResponse> {
        ensure!(
            name != LOCAL_OPERATOR,
            "{name} is the operator of the coordinator's own directory, and cannot be revoked"
        );
        let mut response = self.update_members(|members| {
            ensure!(
                members.iter().any(|stored| stored.member.name == name),
                "there is no member named {name}"
            );
            self.store.revoke_member(name)?;
            let enrolled = members
                .iter()
                .filter(|stored| stored.is_active() && stored.invited_by.as_deref() == Some(name));
            Ok(RevokeResponse {
                disconnected_members: membership::list_descendants(&self.list_active_members()?, name)
                    .iter()
                    .map(|member| member.name.clone())
                    .collect(),
                enrolled: enrolled.map(|stored| stored.member.name.clone()).collect(),
                cancelled: Vec::new(),
            })
        })?;
        // Cancellation fails for a job that ends concurrently.
        response.cancelled = self
            .store
            .list_unfinished_jobs(name)?
            .into_iter()
            .filter(|&job| self.queue.cancel_job(job, operator).is_ok())
            .collect();
        Ok(response)
    }
}
