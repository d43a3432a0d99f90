//! TLS to a PostgreSQL server, with libpq's rules for `sslmode` and `sslrootcert`.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use sqlx::postgres::PgSslMode;

use crate::pem::{read_certificates, read_private_key};

/// The TLS parameters of a URL.
pub(super) struct TlsSettings {
    pub mode: PgSslMode,
    /// `sslrootcert`. If it is given, its certificates are the only trusted roots, in every mode.
    pub root_certificate: Option<PathBuf>,
    /// `sslcert` and `sslkey`.
    pub client_identity: Option<(PathBuf, PathBuf)>,
}

impl TlsSettings {
    pub fn is_enabled(&self) -> bool {
        !matches!(self.mode, PgSslMode::Disable | PgSslMode::Allow)
    }

    /// Reads the files on every call, so that a renewed certificate needs no restart.
    pub fn build_client_config(&self) -> Result<ClientConfig, String> {
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let verifier = Verifier {
            roots: self.load_roots()?,
            verifies_host_name: matches!(self.mode, PgSslMode::VerifyFull),
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some((chain, key)) = &self.client_identity else { return Ok(builder.with_no_client_auth()) };
        builder
            .with_client_auth_cert(read_certificates(chain)?, read_private_key(key)?)
            .map_err(|error| error.to_string())
    }

    /// Returns `None` if the mode accepts any server certificate.
    fn load_roots(&self) -> Result<Option<Vec<CertificateDer<'static>>>, String> {
        match (&self.root_certificate, self.mode) {
            (Some(path), _) => read_certificates(path).map(Some),
            (None, PgSslMode::VerifyCa | PgSslMode::VerifyFull) => {
                Ok(Some(rustls_native_certs::load_native_certs().certs))
            }
            (None, _) => Ok(None),
        }
    }
}

#[derive(Debug)]
struct Verifier {
    roots: Option<Vec<CertificateDer<'static>>>,
    verifies_host_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let certificate = ParsedCertificate::try_from(end_entity)?;
        // libpq accepts a self-signed server certificate that is its own root. rustls does not.
        if !roots.contains(end_entity) {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(&certificate, &store, intermediates, now, self.algorithms.all)?;
        }
        if self.verifies_host_name {
            verify_server_name(&certificate, server_name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
