//! From `ssl.*` settings to the configurations of rustls.

use std::path::Path;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::CertificateDer;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::certificate::Certificate;
use super::config::Value;
use super::verifier::{HostCheck, Trust, Verifier};
use super::{ConfigError, ListenerConfig, Protocol, stores};

// Java's names, then librdkafka's.
const KEY: [&str; 4] = [
    "ssl.keystore.key",
    "ssl.keystore.location",
    "ssl.key.pem",
    "ssl.key.location",
];
const CHAIN: [&str; 4] = [
    "ssl.keystore.certificate.chain",
    "ssl.keystore.location",
    "ssl.certificate.pem",
    "ssl.certificate.location",
];
const TRUST: [&str; 4] = [
    "ssl.truststore.certificates",
    "ssl.truststore.location",
    "ssl.ca.pem",
    "ssl.ca.location",
];
/// How librdkafka is told to use the system's authorities.
const PROBE: &str = "probe";
/// Debian's, Red Hat's and Alpine's.
const SYSTEM_BUNDLES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
];

/// Whether a listener asks for certificates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ClientAuth {
    None,
    Requested,
    Required,
}

pub(super) fn client_auth(config: &ListenerConfig<'_>) -> Result<ClientAuth, ConfigError> {
    const NAME: &str = "ssl.client.auth";
    // As in Kafka, the setting for all listeners leaves out those that have SASL.
    let value = match config.protocol {
        Protocol::Ssl => config.first_of(&[NAME]),
        Protocol::SaslSsl => config.own(NAME),
        Protocol::Plaintext | Protocol::SaslPlaintext => None,
    };
    value.map_or(Ok(ClientAuth::None), |value| {
        match value.text.to_ascii_lowercase().as_str() {
            "" | "none" => Ok(ClientAuth::None),
            "requested" => Ok(ClientAuth::Requested),
            "required" => Ok(ClientAuth::Required),
            _ => Err(value.error("expected none, requested or required")),
        }
    })
}

pub(super) fn server(config: &ListenerConfig<'_>) -> Result<Arc<ServerConfig>, ConfigError> {
    let provider = provider(config)?;
    let identity = identity(config, &provider)?.ok_or_else(|| {
        let what = "a TLS listener needs a PEM file with its private key and its certificates";
        config.lacks(KEY[1], what)
    })?;
    let verifier = match client_auth(config)? {
        ClientAuth::None => WebPkiClientVerifier::no_client_auth(),
        asked => {
            let roots = Arc::new(trusted(config)?.0);
            let mut verifier = WebPkiClientVerifier::builder_with_provider(roots, provider.clone());
            if asked == ClientAuth::Requested {
                verifier = verifier.allow_unauthenticated();
            }
            verifier.build().expect("there is an authority")
        }
    };
    let mut server = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(rustls::ALL_VERSIONS)
        .expect("there is a cipher suite")
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    // Connections live long, so resumption would save little, and would skip the certificates.
    server.session_storage = Arc::new(NoServerSessionStorage {});
    server.send_tls13_tickets = 0;
    Ok(Arc::new(server))
}

/// With the subject of the certificate that it shows, if it has one.
pub(super) fn client(
    config: &ListenerConfig<'_>,
) -> Result<(Arc<ClientConfig>, Option<String>), ConfigError> {
    let provider = provider(config)?;
    let trust = match verifies_certificates(config)? {
        true => Some(trusted(config)?),
        false => None,
    };
    let verifier = Verifier {
        trust: trust.map(|(roots, all)| Trust {
            roots,
            pinned: if config.is_client { all } else { Vec::new() },
        }),
        host_check: match (verifies_host_names(config)?, config.is_client) {
            (false, _) => HostCheck::None,
            (true, false) => HostCheck::AlternativeNames,
            (true, true) => HostCheck::CommonNameToo,
        },
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(rustls::ALL_VERSIONS)
        .expect("there is a cipher suite")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let identity = identity(config, &provider)?;
    let name = identity
        .as_ref()
        .and_then(|own| Certificate::parse(&own.cert[0])?.subject());
    let mut client = match identity {
        Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
        None => builder.with_no_client_auth(),
    };
    client.resumption = Resumption::disabled();
    Ok((Arc::new(client), name))
}

/// Only a client can switch it off, by librdkafka's setting.
fn verifies_certificates(config: &ListenerConfig<'_>) -> Result<bool, ConfigError> {
    let value =
        (config.is_client).then(|| config.first_of(&["enable.ssl.certificate.verification"]));
    value.flatten().map_or(Ok(true), |value| {
        match value.text.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => Ok(true),
            "false" | "f" | "0" => Ok(false),
            _ => Err(value.error("expected true or false")),
        }
    })
}

pub(super) fn verifies_host_names(config: &ListenerConfig<'_>) -> Result<bool, ConfigError> {
    let value = config.even_if_empty("ssl.endpoint.identification.algorithm");
    value.map_or(verifies_certificates(config), |value| {
        match value.text.to_ascii_lowercase().as_str() {
            "https" => verifies_certificates(config),
            "" | "none" => Ok(false),
            _ => Err(value.error("expected https, or nothing to accept any host name")),
        }
    })
}

/// A version of TLS is switched off by leaving it no cipher suite.
fn provider(config: &ListenerConfig<'_>) -> Result<Arc<CryptoProvider>, ConfigError> {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds with only a C compiler"
    )]
    let mut provider = crypto::ring::default_provider();
    type Naming = fn(&rustls::SupportedCipherSuite) -> String;
    let version: Naming = |suite| format!("{:?}", suite.version().version).replace('_', ".");
    let cipher: Naming = |suite| format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
    for (setting, name_of) in [
        ("ssl.enabled.protocols", version),
        ("ssl.cipher.suites", cipher),
    ] {
        let Some(value) = config.first_of(&[setting]) else {
            continue;
        };
        let suites = &mut provider.cipher_suites;
        let mut known: Vec<String> = suites.iter().map(name_of).collect();
        suites.retain(|suite| {
            value
                .items()
                .any(|i| i.eq_ignore_ascii_case(&name_of(suite)))
        });
        if suites.is_empty() {
            known.dedup();
            return Err(value.error(format!("expected one or more of {}", known.join(", "))));
        }
    }
    Ok(Arc::new(provider))
}

fn identity(
    config: &ListenerConfig<'_>,
    provider: &CryptoProvider,
) -> Result<Option<CertifiedKey>, ConfigError> {
    check_store_type(config, "ssl.keystore.type")?;
    let (key, chain) = match (config.first_of(&KEY), config.first_of(&CHAIN)) {
        (None, None) => return Ok(None),
        (Some(key), Some(chain)) => (key, chain),
        (Some(key), None) => return Err(key.error(format!("a key needs {} too", CHAIN[0]))),
        (None, Some(chain)) => return Err(chain.error(format!("it needs {} too", KEY[0]))),
    };
    let private = stores::private_key(config, key)?;
    let certificates = stores::certificates(config, chain)?;
    let identity = CertifiedKey::from_der(certificates, private, provider);
    identity.map(Some).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => key.error(
            "the key is not that of the first certificate; put its own before its authorities'",
        ),
        rustls::Error::InvalidCertificate(_) => chain.error(super::SecurityError::tls(&error)),
        _ => {
            key.error("expected an RSA key of 2048 bits or more, or a P-256, P-384 or Ed25519 key")
        }
    })
}

/// The trusted certificates as authorities, and as they are.
fn trusted(
    config: &ListenerConfig<'_>,
) -> Result<(RootCertStore, Vec<CertificateDer<'static>>), ConfigError> {
    check_store_type(config, "ssl.truststore.type")?;
    let system = || {
        let text = (SYSTEM_BUNDLES.into_iter()).find(|path| Path::new(path).exists())?;
        let name = TRUST[1];
        config.is_client.then_some(Value { name, text })
    };
    let value = config
        .first_of(&TRUST)
        .filter(|it| it.text != PROBE)
        .or_else(system)
        .ok_or_else(|| {
            let what = "name a PEM file with the authority that signs the other end's certificate";
            config.lacks(TRUST[1], what)
        })?;
    let (mut roots, all) = (RootCertStore::empty(), stores::certificates(config, value)?);
    roots.add_parsable_certificates(all.iter().cloned());
    if roots.is_empty() {
        return Err(value.error("none of its certificates can be read"));
    }
    Ok((roots, all))
}

fn check_store_type(config: &ListenerConfig<'_>, name: &str) -> Result<(), ConfigError> {
    let Some(value) = config.first_of(&[name]) else {
        return Ok(());
    };
    // A file's content tells which it is, as it does for Java.
    match (value.text.to_ascii_uppercase().as_str(), config.is_client) {
        ("PEM", _) | ("JKS" | "PKCS12", true) => Ok(()),
        (_, true) => Err(value.error("expected PEM, PKCS12 or JKS")),
        (_, false) => Err(value.error(
            "expected PEM; convert a PKCS12 store with `openssl pkcs12 -nodes -in STORE -out FILE`",
        )),
    }
}
