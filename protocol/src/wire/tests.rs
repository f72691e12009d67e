use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol::{Decodable, Encodable};
use uuid::Uuid;

use super::*;

#[test]
fn what_is_written_is_read_back_in_both_encodings() {
    for flexible in [false, true] {
        let long = "é".repeat(200);
        let mut out = Vec::new();
        let mut writer = Writer::new(&mut out, flexible);
        writer.bool(true);
        writer.i16(-2);
        writer.i32(i32::MIN);
        writer.i64(i64::MAX);
        writer.uuid(Uuid::from_u128(7));
        writer.uvarint(u32::MAX);
        writer.string(&long);
        writer.nullable_string(None);
        writer.array_len(1);
        writer.bytes(b"abc");
        writer.null_array();
        writer.no_tags();

        let mut reader = Reader::new(&out, flexible);
        assert_eq!(reader.bool(), Ok(true));
        assert_eq!(reader.i16(), Ok(-2));
        assert_eq!(reader.i32(), Ok(i32::MIN));
        assert_eq!(reader.i64(), Ok(i64::MAX));
        assert_eq!(reader.uuid(), Ok(Uuid::from_u128(7)));
        assert_eq!(reader.uvarint(), Ok(u32::MAX));
        assert_eq!(reader.string(), Ok(&*long));
        assert_eq!(reader.nullable_string(), Ok(None));
        assert_eq!(reader.array_len(), Ok(1));
        assert_eq!(reader.bytes(), Ok(&b"abc"[..]));
        assert_eq!(reader.nullable_array_len(), Ok(None));
        assert_eq!(reader.skip_tags(), Ok(()));
        assert_eq!(reader.position(), out.len());
    }
}

#[test]
fn impossible_lengths_are_refused() {
    let classic = |bytes| Reader::new(bytes, false);
    let flexible = |bytes| Reader::new(bytes, true);
    assert_eq!(
        classic(&[0x7f, 0xff, 0xff, 0xff, 0]).array_len(),
        Err(WireError::ArrayTooLong)
    );
    assert_eq!(
        classic(&[0xff, 0xfe]).string(),
        Err(WireError::NegativeLength)
    );
    assert_eq!(
        classic(&[0xff, 0xff]).string(),
        Err(WireError::UnexpectedNull)
    );
    assert_eq!(classic(&[0, 2, b'a']).string(), Err(WireError::Truncated));
    assert_eq!(classic(&[0, 1, 0xff]).string(), Err(WireError::NotUtf8));
    assert_eq!(
        flexible(&[0x81, 0x80, 0x02]).string(),
        Err(WireError::StringTooLong)
    );
    assert_eq!(
        flexible(&[0xff; 5]).uvarint(),
        Err(WireError::VarintTooLong)
    );
    assert_eq!(
        flexible(&[1, 0, 5, 0]).skip_tags(),
        Err(WireError::Truncated)
    );
}

#[test]
fn an_overlong_string_is_cut_between_characters() {
    let mut out = Vec::new();
    Writer::new(&mut out, false).string(&"é".repeat(20_000));
    assert_eq!(Reader::new(&out, false).string().map(str::len), Ok(32_766));
}

#[test]
fn a_tagged_field_gets_its_size_in_front() {
    let mut out = BytesMut::new();
    let mut writer = Writer::new(&mut out, true);
    writer.tag_count(2);
    writer.tag(0, |writer| writer.i16(5));
    writer.tag(3, |writer| writer.raw(&[9; 300]));
    let mut seen = Vec::new();
    let visit = |tag, value: Reader| {
        seen.push((tag, value.rest().to_vec()));
        Ok::<_, WireError>(())
    };
    Reader::new(&out, true).tags(visit).unwrap();
    assert_eq!(seen, [(0, vec![0, 5]), (3, vec![9; 300])]);
}

#[test]
fn headers_agree_with_kafka_protocol_for_every_api_and_version() {
    for api_key in ApiKey::iter() {
        for version in api_key.valid_versions().min..=api_key.valid_versions().max {
            let header = RequestHeader {
                api_key,
                version,
                correlation_id: 77,
                client_id: "me",
            };
            let mut frame = Vec::new();
            let (mut writer, start) = header.begin(&mut frame);
            writer.end_frame(start, 0);
            assert_eq!(frame[..4], (frame.len() as i32 - 4).to_be_bytes());
            assert_eq!(RequestHeader::parse(&frame[4..]).unwrap().0, header);
            let mut bytes = Bytes::from(frame).slice(4..);
            let header_version = api_key.request_header_version(version);
            let theirs = messages::RequestHeader::decode(&mut bytes, header_version).unwrap();
            assert_eq!((theirs.correlation_id, bytes.len()), (77, 0));

            let mut ours = Vec::new();
            let _ = header.response().begin(&mut ours);
            let mut theirs = Vec::new();
            messages::ResponseHeader::default()
                .with_correlation_id(77)
                .encode(&mut theirs, api_key.response_header_version(version))
                .unwrap();
            assert_eq!(ours[4..], theirs, "{api_key:?} v{version}");
            let (parsed, body) = ResponseHeader::parse(&theirs, api_key, version).unwrap();
            assert_eq!((parsed, body.rest().len()), (header.response(), 0));
        }
    }
}

#[test]
fn a_short_or_unknown_header_is_an_error() {
    let whole = [0, 3, 0, 9, 0, 0, 0, 1, 0xff, 0xff, 0];
    assert_eq!(RequestHeader::parse(&whole).unwrap().0.client_id, "");
    for len in 0..whole.len() {
        assert_eq!(
            RequestHeader::parse(&whole[..len]).err(),
            Some(WireError::Truncated)
        );
    }
    assert_eq!(
        RequestHeader::parse(&[0x7f, 0]).err(),
        Some(WireError::UnknownApiKey(0x7f00))
    );
}
