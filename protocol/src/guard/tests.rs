//! Throws damaged messages at the guard, and watches what it allocates.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, System};
use std::any::type_name;
use std::cell::Cell;
use std::fmt::Debug;

use fastrand::Rng;
use kafka_protocol::messages::*;

use super::*;
use crate::wire::RequestHeader;

/// Above what the unchecked bytes of a varint can claim, and far below an unchecked length.
const ALLOCATION_MAX: usize = 16 << 20;

#[test]
fn damaged_messages_allocate_little_and_sound_ones_decode_as_without_the_guard() {
    macro_rules! check {
        ($($request:ty)*) => {$(
            mutants::<$request>(<$request>::api_key());
            mutants::<<$request as Request>::Response>(<$request>::api_key());
        )*};
    }
    check! {
        ProduceRequest FetchRequest MetadataRequest CreateTopicsRequest DescribeConfigsRequest
        JoinGroupRequest OffsetFetchRequest AddPartitionsToTxnRequest ConsumerGroupHeartbeatRequest
    }
}

/// Mutants that decode are kept and mutated further, which fills their nested arrays.
fn mutants<T: Message + Encodable + Decodable + Default + PartialEq + Debug>(api_key: ApiKey) {
    for version in T::VERSIONS.min..=T::VERSIONS.max {
        let flexible = wire::is_flexible(api_key, version);
        let mut rng = Rng::with_seed(version as u64);
        let mut bytes = Vec::new();
        T::default().encode(&mut bytes, version).unwrap();
        for round in 0..400 {
            let context = format!("{} v{version}, round {round}", type_name::<T>());
            let mut mutant = bytes.clone();
            mutate(&mut mutant, &mut rng);
            mutant.resize(300, u8::from(flexible && rng.bool()));
            LARGEST_ALLOCATION.set(0);
            let decoded = decode::<T>(mutant.clone().into(), version, flexible, 10_000);
            let largest = LARGEST_ALLOCATION.get();
            assert!(largest <= ALLOCATION_MAX, "{context}: allocated {largest}");
            if let Ok(message) = decoded {
                let unguarded = T::decode(&mut &mutant[..], version).ok();
                assert_eq!(Some(message), unguarded, "{context}");
                bytes = mutant;
            }
        }
    }
}

#[test]
fn a_tiny_request_cannot_claim_a_huge_array() {
    for (version, claim) in [
        (1, &[0x7f, 0xff, 0xff, 0xff][..]),
        (12, &[0xff, 0xff, 0xff, 0xff, 0x07]),
        (12, &[0x80, 0x80, 0x80, 0x80, 0x87]),
    ] {
        LARGEST_ALLOCATION.set(0);
        let error = decode_request::<MetadataRequest>(Bytes::from_static(claim), version);
        assert!(matches!(error, Err(DecodeError::Malformed { .. })));
        assert!(LARGEST_ALLOCATION.get() <= ALLOCATION_MAX);
    }
}

#[test]
fn real_fields_are_limited_too() {
    let request = |topics: usize| {
        let mut body = (topics as i32).to_be_bytes().to_vec();
        body.resize(4 + 2 * topics, 0);
        decode_request::<MetadataRequest>(body.into(), 1).map(drop)
    };
    assert_eq!(request(REQUEST_ITEMS_MAX), Ok(()));
    let too_many = DecodeError::TooManyFields(REQUEST_FIELDS_MAX);
    assert_eq!(request(REQUEST_FIELDS_MAX), Err(too_many));
}

#[test]
fn large_numbers_long_arrays_and_long_bytes_keep_their_values() {
    let protocol = join_group_request::JoinGroupRequestProtocol::default;
    let mut protocols = vec![protocol(); 20_000];
    protocols.push(protocol().with_metadata(vec![7; 3 << 20].into()));
    let request = JoinGroupRequest::default()
        .with_session_timeout_ms(i32::MAX)
        .with_protocols(protocols);
    for version in [0, 9] {
        let mut body = Vec::new();
        request.encode(&mut body, version).unwrap();
        let decoded = decode_request::<JoinGroupRequest>(body.into(), version);
        assert!(decoded.is_ok_and(|decoded| decoded == request));
    }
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

    let response = ApiVersionsResponse::default().with_error_code(35);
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

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    const LENGTHS: [&[u8]; 6] = [
        &[0, 0x10, 0, 0],
        &[0x7f, 0xff, 0xff, 0xff],
        &[0xff; 4],
        &[0xff, 0xff, 0x7f],
        &[0xff, 0xff, 0xff, 0x7f],
        &[0, 0, 0, 2],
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
