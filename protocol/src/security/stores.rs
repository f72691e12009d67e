//! Certificates and keys, from a file or from PEM text in a setting.
//!
//! A properties file joins continued lines, so its PEM has no line ends. The usual parsers reject
//! that, and quote the offending line, which may be a key.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::config::{ListenerConfig, Value};
use super::error::ConfigError;
use super::keystore::{Store, decrypt_key};

/// Ten times a system's bundle of authorities.
const FILE_BYTES_MAX: u64 = 4 << 20;
const KEY_PASSWORD: &str = "ssl.key.password";

enum Content {
    Pem(String),
    Store(Store),
}

pub(super) fn certificates(
    config: &ListenerConfig<'_>,
    value: Value<'_>,
) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let found = match content(config, value)? {
        Content::Store(store) => store.certificates,
        Content::Pem(text) => {
            let found = sections(&text).filter(|(label, _)| *label == "CERTIFICATE");
            (found.map(|(_, body)| decode(body, value))).collect::<Result<_, _>>()?
        }
    };
    if found.is_empty() {
        return Err(value.error("it holds no whole BEGIN CERTIFICATE section"));
    }
    Ok(found.into_iter().map(CertificateDer::from).collect())
}

pub(super) fn private_key(
    config: &ListenerConfig<'_>,
    value: Value<'_>,
) -> Result<PrivateKeyDer<'static>, ConfigError> {
    let locked = |why| {
        value.error(format!(
            "its key cannot be read: {why}; check {KEY_PASSWORD}"
        ))
    };
    let key = match content(config, value)? {
        Content::Store(store) => (store
            .key
            .ok_or_else(|| value.error("it holds no private key"))?)
        .map_err(locked)?,
        Content::Pem(text) => {
            let found = sections(&text).find(|(label, _)| label.ends_with("PRIVATE KEY"));
            let (label, body) = found.ok_or_else(|| {
                value.error(
                    "it holds no whole BEGIN PRIVATE KEY section; put the key before the certificates",
                )
            })?;
            let is_encrypted = label.starts_with("ENCRYPTED");
            let password =
                (is_encrypted && config.is_client).then(|| config.first_of(&[KEY_PASSWORD]));
            match password.flatten() {
                Some(password) => {
                    decrypt_key(&decode(body, value)?, password.text).map_err(locked)?
                }
                None if is_encrypted || body.contains("Proc-Type:") => {
                    return Err(value.error(
                        "the key is encrypted; decrypt it with `openssl pkey -in OLD -out NEW`, \
                         and let only its owner read the file",
                    ));
                }
                None => decode(body, value)?,
            }
        }
    };
    PrivateKeyDer::try_from(key)
        .map_err(|_| value.error("the key is not in PKCS #8, PKCS #1 or SEC 1 form"))
}

fn content(config: &ListenerConfig<'_>, value: Value<'_>) -> Result<Content, ConfigError> {
    let Some(store) = value.name.strip_suffix(".location") else {
        return Ok(Content::Pem(value.text.to_owned()));
    };
    let path = value.text;
    if path.contains("-----") {
        return Err(value.error("it takes a file's path, not PEM text"));
    }
    // A stray backslash joins the next line to this one, and that line may hold a secret.
    let bytes = read(Path::new(path)).map_err(|cause| match path.contains('=') {
        true => value.error(format!(
            "cannot read it: {cause}; does its line end in a backslash?"
        )),
        false => value.error(format!("cannot read {path}: {cause}")),
    })?;
    let text = String::from_utf8_lossy(&bytes);
    if text.contains("-----BEGIN ") {
        return Ok(Content::Pem(text.into_owned()));
    }
    if !config.is_client {
        return Err(value.error(format!(
            "{path} is not a PEM file; convert a PKCS12 store with \
             `openssl pkcs12 -nodes -in STORE -out FILE`, and a JKS store to PKCS12 first"
        )));
    }
    let setting = |name: &str| config.first_of(&[name]).map(|it| it.text);
    let password = setting(&format!("{store}.password")).unwrap_or_default();
    let store = Store::read(&bytes, password, setting(KEY_PASSWORD).unwrap_or(password));
    (store.map(Content::Store)).map_err(|why| value.error(format!("{path}: {why}")))
}

/// A folder stands for its files together, as `ssl.ca.location` may name one.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        let entries = fs::read_dir(path)?.flatten().map(|entry| entry.path());
        files = entries.filter(|path| path.is_file()).collect();
    }
    let mut bytes = Vec::new();
    for file in files {
        let room = FILE_BYTES_MAX - bytes.len() as u64;
        File::open(file)?.take(room).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// Each label with its body.
fn sections(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("-----BEGIN ").skip(1).filter_map(|section| {
        let (label, rest) = section.split_once("-----")?;
        Some((label, rest.split_once("-----END ")?.0))
    })
}

fn decode(body: &str, value: Value<'_>) -> Result<Vec<u8>, ConfigError> {
    let digits: String = body.split_whitespace().collect();
    (BASE64_STANDARD.decode(digits)).map_err(|_| value.error("a PEM section is not valid base64"))
}
