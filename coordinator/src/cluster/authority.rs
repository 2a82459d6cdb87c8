//! The cluster's certificate authority.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use myrmex_net::identity::{Identity, generate_key};
use myrmex_net::tls;
use myrmex_proto::{IssuedCertificate, Member, Role, Upstream};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData, SerialNumber,
};

use crate::store::AuthorityKeys;

/// Certificates are backdated by this much, since a site's clock may be behind the coordinator's.
const CLOCK_SKEW: Duration = Duration::from_secs(24 * 3600);

pub struct CertificateAuthority {
    issuer: Issuer<'static, KeyPair>,
    certificate: Vec<u8>,
    pub lifetime: Duration,
}

fn build_distinguished_name(name: &str) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    subject
}

impl CertificateAuthority {
    pub fn generate_keys() -> Result<AuthorityKeys> {
        let key = generate_key()?;
        let mut params = CertificateParams::default();
        params.distinguished_name = build_distinguished_name("Myrmex");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let certificate = params.self_signed(&key)?.der().to_vec();
        Ok(AuthorityKeys {
            key: key.serialize_der(),
            certificate,
            local_key: generate_key()?.serialize_der(),
        })
    }

    pub fn new(keys: &AuthorityKeys, lifetime: Duration) -> Result<Self> {
        let issuer =
            Issuer::from_ca_cert_der(&keys.certificate[..].into(), KeyPair::try_from(&keys.key[..])?)?;
        Ok(Self { issuer, certificate: keys.certificate.clone(), lifetime })
    }

    /// Returns the address and TLS parameters of relay `server`, or of the coordinator if `server` is empty.
    pub fn build_upstream(&self, server: &str, address: String) -> Result<Upstream> {
        tls::build_upstream(self.certificate[..].into(), server, address)
    }

    /// Signs a certificate for `key`. Only relays and the coordinator get the server authentication usage.
    pub fn issue_certificate(&self, member: &Member, key: &impl PublicKeyData) -> Result<IssuedCertificate> {
        let is_server = member.role() == Role::Relay;
        let mut params =
            CertificateParams::new(Vec::from_iter(is_server.then(|| tls::derive_server_name(&member.name))))?;
        params.distinguished_name =
            build_distinguished_name(&format!("{} {}", member.role().name(), member.name));
        params.serial_number =
            Some(SerialNumber::from_slice(&myrmex_support::generate_random_bytes::<16>()?));
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.extended_key_usages.extend(is_server.then_some(ExtendedKeyUsagePurpose::ServerAuth));
        // Validity is truncated to whole seconds; the extra second keeps it from ending before `ttl_seconds`.
        let now = SystemTime::now();
        let lifetime = self.lifetime + Duration::from_secs(1);
        params.not_before = (now - CLOCK_SKEW).into();
        params.not_after = (now + lifetime).into();
        let certificate = params.signed_by(key, &self.issuer)?.der().to_vec().into();
        Ok(IssuedCertificate { role: member.role, certificate, ttl_seconds: self.lifetime.as_secs() })
    }

    /// Issues an identity for a local `key`, whose holder connects to the coordinator at `address`.
    pub fn issue_identity(&self, member: &Member, key: &KeyPair, address: String) -> Result<Identity> {
        Identity::new(
            &member.name,
            self.build_upstream("", address)?,
            key,
            &self.issue_certificate(member, key)?,
        )
    }
}
