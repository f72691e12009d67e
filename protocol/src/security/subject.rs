//! A certificate's subject in the form of RFC 2253, which is its principal in Kafka too.

use std::fmt::Write;

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;

/// UTF8String, PrintableString and IA5String.
const TEXT_TAGS: [u8; 3] = [0x0c, 0x13, 0x16];

/// `None` if the subject is empty, and so tells its holder from nobody. Subjects that differ in
/// more than the choice of string type give different names.
pub(super) fn subject(certificate: &CertificateDer<'_>) -> Option<String> {
    // The one way that rustls offers to a certificate's subject.
    let mut parsed = RootCertStore::empty();
    parsed.add(certificate.clone()).ok()?;
    let mut names = Vec::new();
    let mut rest: &[u8] = &parsed.roots[0].subject;
    while !rest.is_empty() {
        let (mut set, mut attributes) = (take(&mut rest)?.content, Vec::new());
        while !set.is_empty() {
            attributes.push(attribute(take(&mut set)?.content)?);
        }
        names.push(attributes.join("+"));
    }
    names.reverse();
    Some(names.join(",")).filter(|name| !name.is_empty())
}

fn attribute(mut pair: &[u8]) -> Option<String> {
    let (kind, value) = (dotted(take(&mut pair)?.content)?, take(&mut pair)?);
    let keyword = match kind.as_str() {
        "2.5.4.3" => Some("CN"),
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
    match str::from_utf8(value.content) {
        Ok(text) if keyword.is_some() && TEXT_TAGS.contains(&value.whole[0]) => {
            for (at, letter) in text.char_indices() {
                let is_at_edge = at == 0 || at + 1 == text.len();
                if ",=+<>#;\"\\".contains(letter) || (letter == ' ' && is_at_edge) {
                    out.push('\\');
                }
                out.push(letter);
            }
        }
        _ => {
            out.push('#');
            (value.whole.iter().try_for_each(|b| write!(out, "{b:02x}"))).ok()?;
        }
    }
    Some(out)
}

fn dotted(identifier: &[u8]) -> Option<String> {
    let arcs = identifier.split_inclusive(|byte| byte & 0x80 == 0);
    let mut arcs = arcs.map(|bytes| {
        let add = |sum: u64, byte: &u8| Some(sum.checked_mul(128)? | u64::from(byte & 0x7f));
        bytes.iter().try_fold(0, add)
    });
    let both = arcs.next()??;
    let first = (both / 40).min(2);
    let start = format!("{first}.{}", both - 40 * first);
    arcs.try_fold(start, |text, arc| Some(format!("{text}.{}", arc?)))
}

/// One element of DER.
struct Element<'a> {
    whole: &'a [u8],
    content: &'a [u8],
}

fn take<'a>(rest: &mut &'a [u8]) -> Option<Element<'a>> {
    let (header, length) = match **rest {
        [_, length @ ..=0x7f, ..] => (2, usize::from(length)),
        [_, 0x81, length, ..] => (3, usize::from(length)),
        [_, 0x82, high, low, ..] => (4, usize::from(u16::from_be_bytes([high, low]))),
        _ => return None,
    };
    let whole = rest.split_off(..header + length)?;
    let content = &whole[header..];
    Some(Element { whole, content })
}
