//! Checks a server's certificate.

use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::certificate::Certificate;

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` takes any certificate.
    pub trust: Option<Trust>,
    pub host_check: HostCheck,
    pub algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub(super) struct Trust {
    pub roots: RootCertStore,
    /// A server may show one of these itself, as with a self-signed certificate.
    pub pinned: Vec<CertificateDer<'static>>,
}

/// Where in the certificate the host that was dialled may be named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HostCheck {
    None,
    AlternativeNames,
    CommonNameToo,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let (parsed, fields) = (ParsedCertificate::try_from(own)?, Certificate::parse(own));
        match &self.trust {
            Some(trust) if trust.pinned.contains(own) => {
                let validity = fields.as_ref().and_then(Certificate::validity);
                if !validity.is_some_and(|it| it.contains(&Duration::from_secs(now.as_secs()))) {
                    return Err(CertificateError::Expired.into());
                }
            }
            Some(Trust { roots, .. }) => {
                let algorithms = self.algorithms.all;
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms)?;
            }
            None => {}
        }
        let is_common_name = self.host_check == HostCheck::CommonNameToo
            && fields
                .and_then(|it| it.legacy_host_name())
                .is_some_and(|name| matches(name, host));
        if self.host_check != HostCheck::None && !is_common_name {
            verify_server_name(&parsed, host)?;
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
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// A leading `*.` stands for one label.
fn matches(pattern: &str, host: &ServerName<'_>) -> bool {
    let ServerName::DnsName(host) = host else {
        return false;
    };
    let (host, domain) = (host.as_ref(), host.as_ref().split_once('.'));
    match (pattern.strip_prefix("*."), domain) {
        (Some(suffix), Some((_, domain))) => {
            suffix.contains('.') && suffix.eq_ignore_ascii_case(domain)
        }
        _ => pattern.eq_ignore_ascii_case(host),
    }
}
