//! The few fields of an X.509 certificate that rustls does not offer.

use std::fmt::Write;
use std::ops::RangeInclusive;
use std::time::Duration;

use der::asn1::{AnyRef, GeneralizedTime, ObjectIdentifier, UtcTime};
use der::{Decode, Encode, Reader, SliceReader, Tag, Tagged};

const COMMON_NAME: &str = "2.5.4.3";
const SUBJECT_ALT_NAME: &str = "2.5.29.17";
/// The context-specific tag of a DNS name among the alternative ones.
const DNS_NAME: u32 = 2;

/// A certificate that has been split into fields, and not verified.
pub(super) struct Certificate<'a> {
    validity: AnyRef<'a>,
    subject: AnyRef<'a>,
    /// What follows the public key, of which the extensions are the last.
    last: Option<AnyRef<'a>>,
}

impl<'a> Certificate<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let fields = elements(*elements(AnyRef::from_der(bytes).ok()?)?.first()?)?;
        let has_version = fields.first()?.tag().is_context_specific();
        let [
            _serial,
            _algorithm,
            _issuer,
            validity,
            subject,
            _key,
            rest @ ..,
        ] = &fields[usize::from(has_version)..]
        else {
            return None;
        };
        Some(Self {
            validity: *validity,
            subject: *subject,
            last: rest.last().copied(),
        })
    }

    /// In the form of RFC 2253, which is the holder's principal in Kafka too. `None` if it is
    /// empty. Subjects that differ in more than the choice of string type give different names.
    pub fn subject(&self) -> Option<String> {
        let name = |set| {
            let attributes = elements(set)?.into_iter().map(attribute_text);
            Some(attributes.collect::<Option<Vec<_>>>()?.join("+"))
        };
        let names = elements(self.subject)?.into_iter().rev().map(name);
        Some(names.collect::<Option<Vec<_>>>()?.join(",")).filter(|name| !name.is_empty())
    }

    /// The subject's common name, if no alternative name is a DNS name. Stock clients then take it
    /// for the host's.
    pub fn legacy_host_name(&self) -> Option<&'a str> {
        let extensions = self
            .last
            .and_then(|last| elements(*elements(last)?.first()?));
        for extension in extensions.unwrap_or_default() {
            let parts = elements(extension)?;
            if oid(*parts.first()?)? == SUBJECT_ALT_NAME {
                let names = elements(AnyRef::from_der(parts.last()?.value()).ok()?)?;
                if names
                    .iter()
                    .any(|name| name.tag().number().value() == DNS_NAME)
                {
                    return None;
                }
            }
        }
        let pairs = elements(self.subject)?.into_iter().filter_map(elements);
        let common_name = |pair| attribute(pair).filter(|(kind, _)| kind == COMMON_NAME);
        text(pairs.flatten().rev().find_map(common_name)?.1)
    }

    /// Since 1970.
    pub fn validity(&self) -> Option<RangeInclusive<Duration>> {
        let time = |any: &AnyRef<'_>| match any.tag() {
            Tag::UtcTime => (any.decode_as::<UtcTime>().ok()).map(|it| it.to_unix_duration()),
            _ => (any.decode_as::<GeneralizedTime>().ok()).map(|it| it.to_unix_duration()),
        };
        let times = elements(self.validity)?;
        Some(time(times.first()?)?..=time(times.last()?)?)
    }
}

/// The elements inside a sequence, a set or an explicit tag.
pub(super) fn elements(outer: AnyRef<'_>) -> Option<Vec<AnyRef<'_>>> {
    let (mut reader, mut found) = (SliceReader::new(outer.value()).ok()?, Vec::new());
    while !reader.is_finished() {
        found.push(reader.decode().ok()?);
    }
    Some(found)
}

/// An object identifier, with dots.
pub(super) fn oid(any: AnyRef<'_>) -> Option<String> {
    Some(any.decode_as::<ObjectIdentifier>().ok()?.to_string())
}

fn attribute(pair: AnyRef<'_>) -> Option<(String, AnyRef<'_>)> {
    let [kind, value] = elements(pair)?.try_into().ok()?;
    Some((oid(kind)?, value))
}

fn text(value: AnyRef<'_>) -> Option<&str> {
    let is_text = matches!(
        value.tag(),
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String
    );
    str::from_utf8(value.value()).ok().filter(|_| is_text)
}

fn attribute_text(pair: AnyRef<'_>) -> Option<String> {
    let (kind, value) = attribute(pair)?;
    let keyword = match kind.as_str() {
        COMMON_NAME => Some("CN"),
        "2.5.4.6" => Some("C"),
        "2.5.4.7" => Some("L"),
        "2.5.4.8" => Some("ST"),
        "2.5.4.9" => Some("STREET"),
        "2.5.4.10" => Some("O"),
        "2.5.4.11" => Some("OU"),
        "0.9.2342.19200300.100.1.1" => Some("UID"),
        "0.9.2342.19200300.100.1.25" => Some("DC"),
        _ => None,
    };
    let mut out = format!("{}=", keyword.unwrap_or(&kind));
    if let Some(text) = keyword.and(text(value)) {
        for (at, letter) in text.char_indices() {
            let is_at_edge = at == 0 || at + 1 == text.len();
            if ",=+<>#;\"\\".contains(letter) || (letter == ' ' && is_at_edge) {
                out.push('\\');
            }
            out.push(letter);
        }
    } else {
        out.push('#');
        (value
            .to_der()
            .ok()?
            .iter()
            .try_for_each(|b| write!(out, "{b:02x}")))
        .ok()?;
    }
    Some(out)
}
