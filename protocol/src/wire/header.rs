use bytes::BufMut;
use kafka_protocol::messages::ApiKey;

use super::{FrameStart, Reader, WireError, Writer};

/// Whether this version of an API uses varint lengths and tagged fields.
#[inline]
pub fn is_flexible(api_key: ApiKey, version: i16) -> bool {
    api_key.request_header_version(version) >= 2
}

/// The start of every request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHeader<'a> {
    pub api_key: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    /// Empty if the client sent null, or bytes that are not UTF-8.
    pub client_id: &'a str,
}

impl<'a> RequestHeader<'a> {
    /// Parses a frame (without its size), and returns a reader at the body, set to the body's
    /// encoding. The version is not checked: which ones are served is the caller's business.
    #[inline]
    pub fn parse(frame: &'a [u8]) -> Result<(Self, Reader<'a>), WireError> {
        // The client id stays classic even in flexible headers.
        let mut reader = Reader::new(frame, false);
        let key = reader.i16()?;
        let api_key = ApiKey::try_from(key).map_err(|()| WireError::UnknownApiKey(key))?;
        let version = reader.i16()?;
        let correlation_id = reader.i32()?;
        let client_id = reader.nullable_string_bytes()?.unwrap_or_default();
        let client_id = str::from_utf8(client_id).unwrap_or_default();
        reader.set_flexible(is_flexible(api_key, version));
        reader.skip_tags()?;
        Ok((
            Self {
                api_key,
                version,
                correlation_id,
                client_id,
            },
            reader,
        ))
    }

    /// Starts a request frame, and returns a writer for its body.
    #[inline]
    pub fn begin<'o, B: BufMut + AsMut<[u8]>>(
        &self,
        out: &'o mut B,
    ) -> (Writer<'o, B>, FrameStart) {
        let mut writer = Writer::new(out, false);
        let start = writer.begin_frame();
        writer.i16(self.api_key as i16);
        writer.i16(self.version);
        writer.i32(self.correlation_id);
        writer.string(self.client_id);
        writer.set_flexible(is_flexible(self.api_key, self.version));
        writer.no_tags();
        (writer, start)
    }

    /// The header of this request's reply.
    #[inline]
    pub fn response(&self) -> ResponseHeader {
        let Self {
            api_key,
            version,
            correlation_id,
            ..
        } = *self;
        ResponseHeader {
            api_key,
            version,
            correlation_id,
        }
    }
}

/// The start of a reply. Only the correlation id is sent; the rest says how the reply is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResponseHeader {
    pub api_key: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
}

impl ResponseHeader {
    /// Parses a frame (without its size) that answers the given API and version, and returns a
    /// reader at the body.
    #[inline]
    pub fn parse(
        frame: &[u8],
        api_key: ApiKey,
        version: i16,
    ) -> Result<(Self, Reader<'_>), WireError> {
        let mut reader = Reader::new(frame, is_flexible(api_key, version));
        let header = Self {
            api_key,
            version,
            correlation_id: reader.i32()?,
        };
        if header.may_have_tags() {
            reader.skip_tags()?;
        }
        Ok((header, reader))
    }

    /// Starts a reply frame, and returns a writer for its body.
    #[inline]
    pub fn begin<'o, B: BufMut + AsMut<[u8]>>(
        &self,
        out: &'o mut B,
    ) -> (Writer<'o, B>, FrameStart) {
        let mut writer = Writer::new(out, is_flexible(self.api_key, self.version));
        let start = writer.begin_frame();
        writer.i32(self.correlation_id);
        if self.may_have_tags() {
            writer.no_tags();
        }
        (writer, start)
    }

    /// A client must read the ApiVersions reply before it knows what the broker speaks.
    #[inline]
    fn may_have_tags(&self) -> bool {
        self.api_key != ApiKey::ApiVersions
    }
}
