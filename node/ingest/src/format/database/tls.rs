//! Loads the certificates of a connection, and verifies the server's as the TLS mode requires.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, version,
};
use x509_parser::prelude::X509Certificate;

use crate::source::database_url::{DatabaseUrl, Endpoint};
use crate::source::tls_mode::TlsMode;

/// What a client checks in the server's certificate.
#[derive(Debug)]
pub struct Verification {
    /// `None` if any certificate is accepted.
    pub roots: Option<Vec<CertificateDer<'static>>>,
    pub checks_host_name: bool,
}

impl Verification {
    pub fn load(address: &DatabaseUrl, endpoint: &Endpoint) -> Result<Self> {
        let mode = endpoint.tls_mode;
        let is_system = address.get_parameter("sslrootcert") == Some("system");
        let file = address.find_file("sslrootcert", ".postgresql/root.crt").filter(|_| !is_system);
        if mode < TlsMode::VerifyCa && file.is_none() && !is_system {
            if !endpoint.is_local() {
                tracing::warn!(
                    host = endpoint.host,
                    "this sslmode does not verify the server: use verify-full"
                );
            }
            return Ok(Self { roots: None, checks_host_name: false });
        }
        // Anyone can obtain a certificate from a public authority, so the host name must then be checked.
        let is_private = !is_system && (file.is_some() || std::env::var_os("SSL_CERT_FILE").is_some());
        let checks_host_name = mode == TlsMode::VerifyFull || !is_private;
        let mut roots = file.as_deref().map(read_certificates).transpose()?.unwrap_or_default();
        if file.is_none() || checks_host_name && address.get_parameter("sslrootcert").is_none() {
            roots.extend(rustls_native_certs::load_native_certs().certs);
        }
        Ok(Self { roots: Some(roots), checks_host_name })
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(certificates)
}

/// Returns the paths of the client's certificate and private key, if it has them.
pub fn find_client_identity(address: &DatabaseUrl) -> Result<Option<[PathBuf; 2]>> {
    let Some(certificate) = address.find_file("sslcert", ".postgresql/postgresql.crt") else {
        ensure!(address.get_parameter("sslkey").is_none(), "sslkey needs sslcert");
        return Ok(None);
    };
    let key = address.find_file("sslkey", ".postgresql/postgresql.key").unwrap_or(certificate.clone());
    Ok(Some([certificate, key]))
}

pub fn build_postgres_config(address: &DatabaseUrl, verification: Verification) -> Result<ClientConfig> {
    let versions = match address.get_parameter("ssl_min_protocol_version") {
        None | Some("TLSv1" | "TLSv1.1" | "TLSv1.2") => rustls::DEFAULT_VERSIONS,
        Some("TLSv1.3") => &[&version::TLS13],
        Some(_) => bail!("ssl_min_protocol_version must be TLSv1.2 or TLSv1.3"),
    };
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_protocol_versions(versions)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(LibpqVerifier::new(verification)));
    let mut config = match find_client_identity(address)? {
        Some([certificate, key]) => {
            let private_key = PrivateKeyDer::from_pem_file(&key)
                .with_context(|| format!("cannot read an unencrypted PEM key from {}", key.display()))?;
            builder.with_client_auth_cert(read_certificates(&certificate)?, private_key)?
        }
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = address.parse_flag("sslsni")?.unwrap_or(true);
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

/// Unlike the verifier of rustls, also accepts the certificates that PostgreSQL's manual has users create: one
/// that is its own authority, and one that names its host only in the common name.
#[derive(Debug)]
struct LibpqVerifier {
    verification: Verification,
    root_store: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl LibpqVerifier {
    fn new(verification: Verification) -> Self {
        let mut root_store = RootCertStore::empty();
        root_store.add_parsable_certificates(verification.roots.iter().flatten().cloned());
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        Self { verification, root_store, algorithms }
    }
}

fn parse_certificate<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, rustls::Error> {
    Ok(x509_parser::parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?.1)
}

impl ServerCertVerifier for LibpqVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.verification.roots else { return Ok(ServerCertVerified::assertion()) };
        let certificate = parse_certificate(end_entity)?;
        if !(roots.iter().any(|root| root == end_entity) && certificate.validity().is_valid()) {
            let parsed = ParsedCertificate::try_from(end_entity)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.root_store,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        let matches_common_name = matches!(certificate.subject_alternative_name(), Ok(None))
            && certificate.subject().iter_common_name().next().is_some_and(|name| {
                name.as_str().is_ok_and(|name| name.eq_ignore_ascii_case(&server_name.to_str()))
            });
        if self.verification.checks_host_name && !matches_common_name {
            verify_server_name(&ParsedCertificate::try_from(end_entity)?, server_name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        // rustls cannot extract the key of a version 1 certificate.
        let public_key = parse_certificate(certificate)?.tbs_certificate.subject_pki.raw;
        crypto::verify_tls13_signature_with_raw_key(message, &public_key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};

    use super::*;

    /// Returns a certificate for `db.example` like that of `openssl req -x509`.
    fn generate_self_signed(expiry_year: i32) -> CertificateDer<'static> {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name.push(DnType::CommonName, "db.example");
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.not_after = rcgen::date_time_ymd(expiry_year, 1, 1);
        parameters.self_signed(&KeyPair::generate().unwrap()).unwrap().into()
    }

    #[test]
    fn self_signed_certificate_must_be_trusted_unexpired_and_named() {
        let [trusted, expired, untrusted] = [4000, 2000, 4000].map(generate_self_signed);
        let roots = vec![trusted.clone(), expired.clone()];
        let verifier = LibpqVerifier::new(Verification { roots: Some(roots), checks_host_name: true });
        for (certificate, host, is_accepted) in [
            (&trusted, "db.example", true),
            (&trusted, "other.example", false),
            (&expired, "db.example", false),
            (&untrusted, "db.example", false),
        ] {
            let result = verifier.verify_server_cert(
                certificate,
                &[],
                &host.try_into().unwrap(),
                &[],
                UnixTime::now(),
            );
            assert_eq!(result.is_ok(), is_accepted, "{host}: {result:?}");
        }
    }
}
