//! Java properties files, as people have them.
//!
//! The grammar is that of `java.util.Properties`: `key=value`, `key: value` or `key value`, `#`
//! and `!` comments, `\` continuation lines and escapes, and LF, CRLF or CR line ends. Beyond
//! that, a byte-order mark is understood, and spaces around a value are dropped, as Kafka drops them.

use std::path::{Path, PathBuf};
use std::{fs::File, io, io::Read};

/// Settings files are a few kilobytes; anything this large is some other file.
const FILE_BYTES_MAX: u64 = 1 << 20;

const UTF_8_MARK: &[u8] = b"\xef\xbb\xbf";

/// One `key=value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Property {
    pub key: String,
    pub value: String,
    /// The line on which the key starts, counted from 1.
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    #[error(r"line {line}: `\u` needs four hex digits that name a character; write `\\` for a backslash")]
    BadEscape { line: usize },
    #[error("line {line}: a value has no setting name before it; write name=value")]
    MissingKey { line: usize },
    #[error("line {line}: this is binary data, not a text file of name=value lines")]
    NotText { line: usize },
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    #[error("cannot read {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is larger than {FILE_BYTES_MAX} bytes, so it is not a settings file", path.display())]
    TooLarge { path: PathBuf },
    #[error("{}, {cause}", path.display())]
    Parse { path: PathBuf, cause: ParseError },
}

impl ParseError {
    pub(crate) fn in_file(self, path: &Path) -> ReadError {
        ReadError::Parse {
            path: path.into(),
            cause: self,
        }
    }
}

/// Reads a file's properties in order. A repeated key is listed each time; the last one counts.
pub fn read(path: &Path) -> Result<Vec<Property>, ReadError> {
    parse(&read_text(path)?).map_err(|cause| cause.in_file(path))
}

/// Reads a settings file that is UTF-8, UTF-16 with a byte-order mark, or else Latin-1, which Java
/// assumes.
pub fn read_text(path: &Path) -> Result<String, ReadError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|cause| ReadError::Io {
            path: path.into(),
            cause,
        })?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(ReadError::TooLarge { path: path.into() });
    }
    Ok(match encoding_rs::UTF_8.decode(&bytes) {
        (_, encoding, true) if encoding == encoding_rs::UTF_8 => {
            encoding_rs::mem::decode_latin1(bytes.strip_prefix(UTF_8_MARK).unwrap_or(&bytes)).into()
        }
        (text, ..) => text.into(),
    })
}

/// Parses `key=value` lines as kcat does, without escapes or continuation lines. `None` if a line
/// is anything else.
pub(crate) fn parse_literally(text: &str) -> Option<Vec<Property>> {
    let lines = text
        .split(['\n', '\r'])
        .map(|line| line.trim_matches(is_space));
    let settings = (lines.zip(1..)).filter(|(text, _)| !text.is_empty() && !text.starts_with('#'));
    let property = |(text, line): (&str, usize)| {
        let (key, value) = text.split_once('=')?;
        let [key, value] = [key, value].map(|part| part.trim_matches(is_space).to_owned());
        Some(Property { key, value, line })
    };
    settings.map(property).collect()
}

/// Parses properties in order. A repeated key is listed each time; the last one counts.
pub fn parse(text: &str) -> Result<Vec<Property>, ParseError> {
    let text = text.replace("\r\n", "\n");
    if let Some(line) = text
        .split(['\n', '\r'])
        .position(|line| line.contains('\0'))
    {
        return Err(ParseError::NotText { line: line + 1 });
    }
    let mut lines = text
        .split(['\n', '\r'])
        .map(|line| line.trim_start_matches(is_space))
        .zip(1..);
    let mut properties = Vec::new();
    while let Some((first, line)) = lines.next() {
        if first.starts_with(['#', '!']) {
            continue;
        }
        let mut logical = String::new();
        let mut part = first;
        while let Some(continued) = strip_continuation(part) {
            logical.push_str(continued);
            part = lines.next().map_or("", |(next, _)| next);
        }
        logical.push_str(part);
        if !logical.is_empty() {
            properties.push(split(&logical, line)?);
        }
    }
    Ok(properties)
}

/// Writes one line, with its line end, that [`parse`] and Java both read back as `key` and `value`.
pub fn format_line(key: &str, value: &str) -> String {
    let mut line = String::new();
    for character in key.chars() {
        escape(character, " =:#!".contains(character), &mut line);
    }
    line.push('=');
    for (at, character) in value.char_indices() {
        escape(
            character,
            character == ' ' && (at == 0 || at + 1 == value.len()),
            &mut line,
        );
    }
    line + "\n"
}

fn escape(character: char, special: bool, out: &mut String) {
    if character == '\\' {
        out.push_str(r"\\");
    } else if !special && matches!(character, ' '..='~') {
        out.push(character);
    } else {
        for unit in character.encode_utf16(&mut [0; 2]) {
            out.push_str(&format!("\\u{unit:04x}"));
        }
    }
}

/// Includes the no-break spaces that pasting from a web page leaves, and the byte-order marks
/// that concatenating files leaves.
fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}')
}

/// A line goes on if it ends in an odd number of backslashes. Invisible spaces after the last
/// one are forgiven, since the alternative is to cut a list short without a word.
fn strip_continuation(line: &str) -> Option<&str> {
    let line = line.trim_end_matches(is_space);
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    (backslashes % 2 == 1).then(|| &line[..line.len() - 1])
}

fn split(logical: &str, line: usize) -> Result<Property, ParseError> {
    let mut escaped = false;
    let key_end = logical.find(|character| {
        let ends = !escaped && (matches!(character, '=' | ':') || is_space(character));
        escaped = !escaped && character == '\\';
        ends
    });
    let (key, rest) = logical.split_at(key_end.unwrap_or(logical.len()));
    if key.is_empty() {
        return Err(ParseError::MissingKey { line });
    }
    let rest = rest.trim_start_matches(is_space);
    let value = rest
        .strip_prefix(['=', ':'])
        .unwrap_or(rest)
        .trim_matches(is_space);
    let unescape = |text| unescape(text).ok_or(ParseError::BadEscape { line });
    Ok(Property {
        key: unescape(key)?,
        value: unescape(value)?,
        line,
    })
}

fn unescape(text: &str) -> Option<String> {
    // Escapes name UTF-16 units, and two of them may form one character.
    let mut units = Vec::with_capacity(text.len());
    let mut characters = text.chars();
    while let Some(mut character) = characters.next() {
        if character == '\\' {
            character = match characters.next() {
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0c',
                Some('u') => {
                    let digit = |unit, _| Some(unit << 4 | characters.next()?.to_digit(16)? as u16);
                    units.push((0..4).try_fold(0, digit)?);
                    continue;
                }
                Some(other) => other,
                None => break,
            };
        }
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> Vec<String> {
        let show = |p: Property| format!("{}:{}>{}", p.line, p.key, p.value);
        parse(text).unwrap().into_iter().map(show).collect()
    }

    #[test]
    fn separators_spaces_and_comments() {
        let text = "# c\n! c \\\na=1\n  b : 2 \t\nc 3\nd\ne==\nf=x#y:z\n\n\u{a0}g\u{a0}=\u{a0}4";
        assert_eq!(
            pairs(text),
            [
                "3:a>1",
                "4:b>2",
                "5:c>3",
                "6:d>",
                "7:e>=",
                "8:f>x#y:z",
                "10:g>4"
            ]
        );
    }

    #[test]
    fn every_line_end_and_a_byte_order_mark() {
        assert_eq!(
            pairs("\u{feff}a=1\r\nb=2\rc=3\n"),
            ["1:a>1", "2:b>2", "3:c>3"]
        );
    }

    #[test]
    fn continuation_lines() {
        assert_eq!(
            pairs("a=1,\\\r\n   2,\\ \n#3\nb=x\\\\\nc=\\"),
            ["1:a>1,2,#3", "4:b>x\\", "5:c>"]
        );
    }

    #[test]
    fn escapes() {
        assert_eq!(
            pairs(r"a\ b\=c=\t\u00e9\ud83d\ude00\q\:"),
            ["1:a b=c>\té😀q:"]
        );
    }

    #[test]
    fn errors_name_their_line() {
        assert_eq!(
            parse("a=1\nb=C:\\users"),
            Err(ParseError::BadEscape { line: 2 })
        );
        assert_eq!(parse("b=\\ud83d"), Err(ParseError::BadEscape { line: 1 }));
        assert_eq!(
            parse("\r\n\r\n = 3"),
            Err(ParseError::MissingKey { line: 3 })
        );
        assert_eq!(parse("#\n\0"), Err(ParseError::NotText { line: 2 }));
    }

    #[test]
    fn files_in_other_encodings() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let utf16 = || "\u{feff}a=é".encode_utf16();
        let little: Vec<u8> = utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in ["\u{feff}a=é".as_bytes(), b"a=\xe9", &little, &big] {
            std::fs::write(file.path(), bytes).unwrap();
            let expected = Property {
                key: "a".into(),
                value: "é".into(),
                line: 1,
            };
            assert_eq!(read(file.path()).unwrap(), [expected]);
        }
        std::fs::write(file.path(), vec![b'#'; FILE_BYTES_MAX as usize + 1]).unwrap();
        assert!(matches!(read(file.path()), Err(ReadError::TooLarge { .. })));
    }

    #[test]
    fn a_formatted_line_is_read_back_unchanged() {
        let alphabet: Vec<char> = " \t\n\r\\=:#!ué😀\u{a0}a".chars().collect();
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut text = |min| -> String {
                (0..rng.usize(min..6))
                    .map(|_| alphabet[rng.usize(..alphabet.len())])
                    .collect()
            };
            let (key, value) = (text(1), text(0));
            let parsed = parse(&format_line(&key, &value));
            assert_eq!(
                parsed,
                Ok(vec![Property {
                    key,
                    value,
                    line: 1
                }]),
                "seed {seed}"
            );
        }
    }
}
