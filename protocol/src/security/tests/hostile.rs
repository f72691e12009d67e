//! What a listener does with a connection that has not logged in.

use std::time::Instant;

use kafka_protocol::messages::{
    ApiVersionsRequest, MetadataRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};

use super::*;
use crate::guard::encode_request;
use crate::security::mechanism::{Mechanism, Users};

#[test]
fn a_stranger_gets_no_request_served_no_large_frame_and_little_time() {
    let listener = acceptor("SASL_PLAINTEXT", USERS);
    let stranger = || Pair::new(&listener, &Connector::default(), "");
    let metadata = encode_request(&MetadataRequest::default(), 1, 0, "").unwrap();
    let too_large = (1u32 << 20).to_be_bytes();
    for (bytes, cause) in [
        (&metadata[..], "Metadata without logging in"),
        (&too_large, "above the limit"),
    ] {
        let mut pair = stranger();
        pair.ends[0].output.buffer().extend(bytes);
        assert_refused(pair.outcome(), cause);
    }
    let (pair, now) = (stranger(), Instant::now());
    let later = now + Duration::from_secs(11);
    assert!(pair.ends[1].is_overdue(later) && !pair.ends[0].is_overdue(later));
    assert!(!stranger().ends[1].is_overdue(now));
}

#[test]
fn an_old_client_sends_its_token_bare_and_a_request_right_behind_it() {
    let mut pair = Pair::new(
        &acceptor("SASL_PLAINTEXT", USERS),
        &Connector::default(),
        "",
    );
    let handshake = SaslHandshakeRequest::default().with_mechanism("PLAIN".into());
    let handshake = encode_request(&handshake, 0, 0, "").unwrap();
    pair.ends[0].output.share(handshake);
    pair.send(0, "\0alice\0hunter2".into());
    pair.send(0, "request".into());
    pair.run_until(|pair| pair.received[1] == [b"request"] && pair.received[0].len() == 2);
    assert_eq!(pair.ends[1].principal(), Some("alice"));
}

#[test]
fn no_mangled_exchange_logs_in_without_the_password() {
    let seed = 5;
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let (user, password) = ("alice".to_owned(), "hunter2".to_owned());
    let alice = jaas::Login { user, password };
    let offered =
        [Mechanism::Plain, Mechanism::ScramSha256].map(|it| Users::new(it, [alice.clone()]));
    let offered: std::sync::Arc<[Users]> = offered.into();
    let choose = |name: &'static str, version| {
        encode_request(
            &SaslHandshakeRequest::default().with_mechanism(name.into()),
            version,
            0,
            "",
        )
    };
    let token = |text: &'static str| {
        encode_request(
            &SaslAuthenticateRequest::default().with_auth_bytes(text.into()),
            2,
            0,
            "",
        )
    };
    let frames = [
        encode_request(&ApiVersionsRequest::default(), 3, 0, ""),
        choose("PLAIN", 0),
        choose("PLAIN", 1),
        choose("SCRAM-SHA-256", 1),
        token("\0alice\0wrong"),
        token("n,,n=alice,r=abc"),
        token("c=biws,r=abc,p="),
    ];
    let frames = frames.map(|frame| frame.unwrap()[4..].to_vec());
    let mut longest = 0;
    for _ in 0..20_000 {
        let mut server = sasl::Server::new(offered.clone(), None, Vec::new);
        for step in 0.. {
            let mut frame = frames[random.usize(..frames.len())].clone();
            let at = random.usize(..frame.len());
            match random.u8(..4) {
                0 => frame[at] = random.u8(..),
                1 => frame.truncate(at),
                _ => {}
            }
            match server.handle(frame.into(), &mut Vec::new()) {
                Ok(sasl::Progress::Continues) => longest = longest.max(step + 1),
                Ok(sasl::Progress::Succeeded(user)) => panic!("{user:?} got in"),
                Err(_) => break,
            }
        }
    }
    assert!(
        (4..=5).contains(&longest),
        "exchanges go deep and end: {longest}"
    );
}
