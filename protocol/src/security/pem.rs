//! Certificates and keys, from a PEM file or from PEM text in a setting.
//!
//! A properties file joins continued lines, so its PEM has no line ends. The usual parsers reject
//! that, and quote the offending line, which may be a key.

use std::fs::File;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::ConfigError;
use super::config::Value;

/// Ten times a system's bundle of authorities.
const FILE_BYTES_MAX: u64 = 4 << 20;

pub(super) fn certificates(value: Value<'_>) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let text = text(value)?;
    let found = sections(&text).filter(|(label, _)| *label == "CERTIFICATE");
    let found = found.map(|(_, body)| decode(body, value).map(CertificateDer::from));
    let found = found.collect::<Result<Vec<_>, _>>()?;
    if found.is_empty() {
        return Err(value.error("it holds no whole BEGIN CERTIFICATE section"));
    }
    Ok(found)
}

pub(super) fn private_key(value: Value<'_>) -> Result<PrivateKeyDer<'static>, ConfigError> {
    let text = text(value)?;
    let found = sections(&text).find(|(label, _)| label.ends_with("PRIVATE KEY"));
    let (label, body) = found.ok_or_else(|| {
        value.error(
            "it holds no whole BEGIN PRIVATE KEY section; put the key before the certificates",
        )
    })?;
    if label.starts_with("ENCRYPTED") || body.contains("Proc-Type:") {
        return Err(value.error(
            "the key is encrypted; decrypt it with `openssl pkey -in OLD -out NEW`, \
             and let only its owner read the file",
        ));
    }
    PrivateKeyDer::try_from(decode(body, value)?)
        .map_err(|_| value.error("the key is not in PKCS #8, PKCS #1 or SEC 1 form"))
}

fn text(value: Value<'_>) -> Result<String, ConfigError> {
    if !value.name.ends_with(".location") {
        return Ok(value.text.to_owned());
    }
    let path = value.text;
    if path.contains("-----") {
        return Err(value.error("it takes a file's path, not PEM text"));
    }
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(FILE_BYTES_MAX).read_to_end(&mut bytes));
    // A stray backslash joins the next line to this one, and that line may hold a secret.
    read.map_err(|cause| match path.contains('=') {
        true => value.error(format!(
            "cannot read it: {cause}; does its line end in a backslash?"
        )),
        false => value.error(format!("cannot read {path}: {cause}")),
    })?;
    let text = String::from_utf8_lossy(&bytes);
    if !text.contains("-----BEGIN ") {
        return Err(value.error(format!(
            "{path} is not a PEM file; convert a PKCS12 store with \
             `openssl pkcs12 -nodes -in STORE -out FILE`, and a JKS store to PKCS12 first"
        )));
    }
    Ok(text.into_owned())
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
