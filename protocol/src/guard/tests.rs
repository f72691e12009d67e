//! Holds every layout to `kafka-protocol`, and throws damaged messages at the guard.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, System};
use std::any::type_name;
use std::cell::Cell;

use fastrand::Rng;
use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest, MetadataRequest};

use super::schema::{self, Field, Type};
use super::*;
use crate::wire::Writer;

pub(super) trait Check {
    /// `api_key` is `None` for a message that travels inside another, and is never flexible.
    fn message<T: Layout + Message + Encodable + Decodable>(&mut self, api_key: Option<ApiKey>) {
        for version in T::VERSIONS.min..=T::VERSIONS.max {
            self.version::<T>(
                version,
                api_key.is_some_and(|key| wire::is_flexible(key, version)),
            );
        }
    }

    fn version<T: Layout + Message + Encodable + Decodable>(
        &mut self,
        version: i16,
        flexible: bool,
    );
}

fn for_each_message(mut check: impl Check) {
    schema::for_each_api(&mut check);
    check.message::<ConsumerProtocolSubscription>(None);
    check.message::<ConsumerProtocolAssignment>(None);
}

/// If a layout missed a field, had one too many or gave one the wrong size, the decoder would
/// misread the sample, and its encoder would not reproduce it.
#[test]
fn the_guard_accepts_exactly_what_kafka_protocol_encodes() {
    struct RoundTrip;
    impl Check for RoundTrip {
        fn version<T: Layout + Message + Encodable + Decodable>(
            &mut self,
            version: i16,
            flexible: bool,
        ) {
            for seed in 0..8 {
                let context = format!("{} v{version}, seed {seed}", type_name::<T>());
                let bytes = sample(T::FIELDS, version, flexible, &mut Rng::with_seed(seed));
                let message: T =
                    decode(bytes.clone().into(), version, flexible, 10_000).expect(&context);
                let mut encoded = Vec::new();
                message.encode(&mut encoded, version).expect(&context);
                assert_eq!(encoded, bytes, "{context}");
                let measured =
                    walk::measure(T::FIELDS, Reader::new(&encoded, flexible), version, 10_000);
                assert_eq!(measured, Ok(encoded.len()), "{context}");
            }
        }
    }
    for_each_message(RoundTrip);
}

/// The decoder reads a known tag's value by its type, so a tag that a layout missed is a way in.
#[test]
fn every_tag_that_the_decoder_knows_is_in_the_layout() {
    struct ForeignTags;
    impl Check for ForeignTags {
        fn version<T: Layout + Message + Encodable + Decodable>(
            &mut self,
            version: i16,
            flexible: bool,
        ) {
            for tag in (0..8).filter(|_| flexible) {
                let mut rng = Rng::with_seed(tag.into());
                let mut bytes = Vec::new();
                let mut sampler = Sampler {
                    version,
                    rng: &mut rng,
                    foreign_tag: tag,
                };
                sampler.structure(T::FIELDS, &mut Writer::new(&mut bytes, true));
                let context = format!("{} v{version}, tag {tag}", type_name::<T>());
                match decode::<T>(bytes.clone().into(), version, true, 10_000) {
                    Ok(message) => assert_eq!(
                        message.compute_size(version).ok(),
                        Some(bytes.len()),
                        "{context}"
                    ),
                    Err(error) => assert!(
                        error.to_string().contains("not valid for version"),
                        "{context}: {error}"
                    ),
                }
            }
        }
    }
    for_each_message(ForeignTags);
}

#[test]
fn damaged_messages_never_panic_or_allocate_much() {
    struct Mutate;
    impl Check for Mutate {
        fn version<T: Layout + Message + Encodable + Decodable>(
            &mut self,
            version: i16,
            flexible: bool,
        ) {
            for seed in 0..150 {
                let mut rng = Rng::with_seed(seed);
                let mut bytes = sample(T::FIELDS, version, flexible, &mut rng);
                for _ in 0..rng.usize(1..4) {
                    mutate(&mut bytes, &mut rng);
                }
                let allowed = 1024 + 256 * bytes.len();
                LARGEST_ALLOCATION.set(0);
                let _ = decode::<T>(bytes.into(), version, flexible, REQUEST_ITEMS_MAX);
                let largest = LARGEST_ALLOCATION.get();
                assert!(
                    largest <= allowed,
                    "{} v{version}, seed {seed}: allocated {largest}",
                    type_name::<T>()
                );
            }
        }
    }
    for_each_message(Mutate);
}

#[test]
fn a_tiny_request_cannot_claim_a_huge_array() {
    let error = decode_request::<MetadataRequest>(Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff]), 1);
    assert_eq!(
        error,
        Err(DecodeError::Malformed {
            field: "topics",
            cause: WireError::ArrayTooLong
        })
    );
}

#[test]
fn real_items_are_limited_too() {
    let request = |topics: usize| {
        let mut body = (topics as i32).to_be_bytes().to_vec();
        body.resize(4 + 2 * topics, 0);
        decode_request::<MetadataRequest>(body.into(), 1).map(drop)
    };
    assert_eq!(request(REQUEST_ITEMS_MAX), Ok(()));
    let limit = REQUEST_ITEMS_MAX;
    assert_eq!(
        request(limit + 1),
        Err(DecodeError::TooManyItems {
            field: "topics",
            limit
        })
    );
}

#[test]
fn a_known_tag_must_be_as_long_as_it_says() {
    let with_cluster_id = |tagged: &[u8]| {
        let mut body = Vec::new();
        FetchRequest::default().encode(&mut body, 12).unwrap();
        body.pop();
        body.extend_from_slice(tagged);
        decode_request::<FetchRequest>(body.into(), 12).map(|request| request.cluster_id)
    };
    let field = "cluster_id";
    assert_eq!(with_cluster_id(&[1, 0, 2, 2, b'x']), Ok(Some("x".into())));
    assert_eq!(
        with_cluster_id(&[1, 0, 3, 2, b'x', 0]),
        Err(DecodeError::TagSize { field })
    );
    let cause = WireError::Truncated;
    assert_eq!(
        with_cluster_id(&[1, 0, 1, 2, b'x']),
        Err(DecodeError::Malformed { field, cause })
    );
}

#[test]
fn frames_round_trip_and_trailing_bytes_are_ignored() {
    let request = ApiVersionsRequest::default().with_client_software_name("a".into());
    let mut frame = encode_request(&request, 3, 9, "me").unwrap().to_vec();
    assert_eq!(frame[..4], (frame.len() as i32 - 4).to_be_bytes());
    frame.extend([0; 3]);
    let (header, body) = RequestHeader::parse(&frame[4..]).unwrap();
    assert_eq!(
        decode_request(Bytes::copy_from_slice(body.rest()), 3),
        Ok(request)
    );
    assert_eq!(
        decode_request::<ApiVersionsRequest>(Bytes::new(), 99),
        Err(DecodeError::Version(99))
    );

    let response = kafka_protocol::messages::ApiVersionsResponse::default().with_error_code(35);
    let frame = encode_response(&response, header.response()).unwrap();
    assert_eq!(
        decode_response::<ApiVersionsRequest>(frame.slice(4..), 3),
        Ok((9, response))
    );
}

#[test]
fn a_subscription_from_a_newer_client_is_read_as_far_as_it_is_known() {
    let subscription = ConsumerProtocolSubscription::default().with_topics(vec!["t".into()]);
    let mut bytes = vec![0, 9];
    subscription
        .encode(&mut bytes, ConsumerProtocolSubscription::VERSIONS.max)
        .unwrap();
    bytes.extend([1, 2, 3]);
    assert_eq!(decode_subscription(bytes.into()), Ok(subscription));
    assert!(decode_assignment(Bytes::from_static(&[0])).is_err());
}

/// A random message with every array populated and every tagged field present.
fn sample(fields: &[Field], version: i16, flexible: bool, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = Vec::new();
    Sampler {
        version,
        rng,
        foreign_tag: 100,
    }
    .structure(fields, &mut Writer::new(&mut bytes, flexible));
    bytes
}

struct Sampler<'a> {
    version: i16,
    rng: &'a mut Rng,
    /// Added to every struct whose layout does not have it, with a value that fits no type.
    foreign_tag: u32,
}

impl Sampler<'_> {
    fn structure(&mut self, fields: &[Field], writer: &mut Writer<'_>) {
        let version = self.version;
        let present = || fields.iter().filter(|field| field.exists_in(version));
        for field in present().filter(|field| field.tag.is_none()) {
            self.value(field.kind, writer);
        }
        if writer.is_flexible() {
            let mut tags = std::collections::BTreeMap::from([(self.foreign_tag, None)]);
            tags.extend(present().filter_map(|field| Some((field.tag?, Some(field.kind)))));
            writer.tag_count(tags.len() as u32);
            for (tag, kind) in tags {
                writer.tag(tag, |writer| match kind {
                    Some(kind) => self.value(kind, writer),
                    None => writer.raw(&[0xff; 3]),
                });
            }
        }
    }

    fn value(&mut self, kind: Type, writer: &mut Writer<'_>) {
        let len = self.rng.usize(1..3);
        match kind {
            // Encoders leave out a tagged field that holds its default.
            Type::Bool => writer.bool(true),
            Type::Text => writer.string(&"x".repeat(len)),
            Type::Bytes => writer.bytes(&[0xff; 3][..len]),
            Type::Struct(fields) => self.structure(fields, writer),
            Type::OptionalStruct(_) if len == 1 => writer.i8(-1),
            Type::OptionalStruct(fields) => {
                writer.i8(1);
                self.structure(fields, writer);
            }
            Type::Array(&element) => {
                writer.array_len(len);
                (0..len).for_each(|_| self.value(element, writer));
            }
            fixed => (0..fixed.fixed_size().unwrap()).for_each(|_| writer.i8(self.rng.i8(1..))),
        }
    }
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    const LENGTHS: [&[u8]; 5] = [
        &[0, 0x10, 0, 0],
        &[0x7f, 0xff, 0xff, 0xff],
        &[0xff; 4],
        &[0xff, 0xff, 0x7f],
        &[0],
    ];
    let at = rng.usize(..=bytes.len());
    let end = (at + rng.usize(..5)).min(bytes.len());
    match rng.u8(..6) {
        0 => bytes.truncate(at),
        1 => bytes[at..end].fill_with(|| rng.u8(..)),
        2 => bytes[at..end].fill_with(|| rng.u8(..4)),
        _ => drop(bytes.splice(at..end, LENGTHS[rng.usize(..LENGTHS.len())].iter().copied())),
    }
}

thread_local! {
    static LARGEST_ALLOCATION: Cell<usize> = const { Cell::new(0) };
}

struct Watching;

#[global_allocator]
static ALLOCATOR: Watching = Watching;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: std::alloc::Layout) -> *mut u8 {
        LARGEST_ALLOCATION.set(LARGEST_ALLOCATION.get().max(layout.size()));
        // SAFETY: the caller keeps `alloc`'s contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: std::alloc::Layout) {
        // SAFETY: `pointer` came from `System.alloc` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}
