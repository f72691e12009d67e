use std::io;

use rustls::{AlertDescription as Alert, CertificateError};

use crate::properties::ReadError;

/// Why security settings cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    #[error(transparent)]
    File(#[from] ReadError),
    #[error("{setting}: {problem}")]
    Invalid { setting: String, problem: String },
}

/// Why one end does not trust the other. It travels inside an [`io::Error`] of the kind `Other`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SecurityError {
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("SASL failed: {0}")]
    Sasl(String),
    #[error("{0} tried to act as a node of this cluster; if it is one, add it to super.users here")]
    NotAPeer(String),
}

impl From<SecurityError> for io::Error {
    fn from(error: SecurityError) -> Self {
        Self::other(error)
    }
}

impl SecurityError {
    pub(super) fn sasl(reason: impl ToString) -> Self {
        Self::Sasl(reason.to_string())
    }

    pub(super) fn tls(error: &rustls::Error) -> Self {
        use rustls::Error::*;
        let fix = match error {
            InvalidCertificate(CertificateError::UnknownIssuer) => {
                "; put the authority that signed it in ssl.truststore.location"
            }
            InvalidCertificate(CertificateError::NotValidForNameContext { .. }) => {
                "; the host must be among the certificate's subject alternative names"
            }
            InvalidCertificate(CertificateError::Other(_)) => {
                "; it must be an X.509 version 3 certificate, and not itself an authority (CA:FALSE)"
            }
            InvalidMessage(_) => "; the other end may not speak TLS, so check security.protocol",
            AlertReceived(
                Alert::CertificateRequired | Alert::BadCertificate | Alert::UnknownCA,
            ) => "; the other end's trust store must have the signer of our ssl.keystore.location",
            _ => "",
        };
        Self::Tls(format!("{error}{fix}"))
    }
}
