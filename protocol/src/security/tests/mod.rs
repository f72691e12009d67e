mod clients;
mod hostile;

use std::io;
use std::time::Duration;

use bytes::Bytes;
use mio::{Events, Poll, Token};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;
use crate::connection::Connection;

const USERS: &str = r#"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
sasl.jaas.config=x.PlainLoginModule required user_alice="hunter2" "user_a,b=c"='q"; \\'z';
"#;

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// On one line, as continued lines of a properties file come out.
    fn trust(&self) -> String {
        format!(
            "ssl.truststore.certificates={}\n",
            self.0.pem().replace('\n', " ")
        )
    }

    fn identity(&self, name: &str, adjust: fn(&mut CertificateParams)) -> String {
        let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        adjust(&mut params);
        let key = KeyPair::generate().unwrap();
        let chain = params.signed_by(&key, &self.0).unwrap().pem();
        let [key, chain] = [key.serialize_pem(), chain].map(|pem| pem.replace('\n', " "));
        format!("ssl.keystore.key={key}\nssl.keystore.certificate.chain={chain}\n")
    }

    /// Trust, and an identity.
    fn member(&self, name: &str) -> String {
        self.trust() + &self.identity(name, |_| {})
    }
}

fn config(text: &str) -> Config {
    let mut config = Config::default();
    for property in crate::properties::parse(text).unwrap() {
        config.set(&property.key, &property.value);
    }
    config
}

fn acceptor(protocol: &str, text: &str) -> Acceptor {
    let protocol = Protocol::named(protocol).unwrap();
    Acceptor::for_clients(&config(text).listener("L", protocol)).unwrap()
}

fn connector(protocol: &str, text: &str) -> Connector {
    Connector::for_client(&config(&format!("security.protocol={protocol}\n{text}"))).unwrap()
}

fn login(mechanism: &str, user: &str, password: &str) -> String {
    format!("sasl.mechanism={mechanism}\nsasl.username={user}\nsasl.password={password}\n")
}

/// A dialler and a listener's end, in one loop.
struct Pair {
    poll: Poll,
    ends: [Connection; 2],
    errors: [Option<io::Error>; 2],
    received: [Vec<Vec<u8>>; 2],
}

impl Pair {
    fn new(acceptor: &Acceptor, connector: &Connector, host: &str) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut near = Connection::dial(listener.local_addr().unwrap(), 8 << 20).unwrap();
        near.secure_as_client(connector, host).unwrap();
        let (socket, _) = listener.accept().unwrap();
        socket.set_nonblocking(true).unwrap();
        let mut far = Connection::new(mio::net::TcpStream::from_std(socket), 8 << 20).unwrap();
        far.secure_as_server(acceptor, Vec::new).unwrap();
        let (poll, mut ends) = (Poll::new().unwrap(), [near, far]);
        for (index, end) in ends.iter_mut().enumerate() {
            end.register(poll.registry(), Token(index)).unwrap();
        }
        let (errors, received) = Default::default();
        Self {
            poll,
            ends,
            errors,
            received,
        }
    }

    fn send(&mut self, from: usize, payload: Bytes) {
        let output = &mut self.ends[from].output;
        let frame = output.begin_frame();
        output.share(payload);
        output.end_frame(frame);
    }

    /// Uses the ends as their contract says and no more, so that a lost wake-up gets it stuck.
    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        let mut events = Events::with_capacity(4);
        loop {
            for index in 0..2 {
                if self.errors[index].is_none() {
                    self.errors[index] = self.serve(index).err();
                    if self.errors[index].is_some() {
                        let _ = self.ends[index].stream().shutdown(std::net::Shutdown::Both);
                    }
                }
            }
            if is_done(self) {
                return;
            }
            (self.poll.poll(&mut events, Some(Duration::from_secs(30)))).unwrap();
            assert!(!events.is_empty(), "stuck: {:?}", self.errors);
            events.iter().for_each(|e| self.ends[e.token().0].notice(e));
        }
    }

    fn serve(&mut self, index: usize) -> io::Result<()> {
        let end = &mut self.ends[index];
        while end.is_readable() {
            end.fill()?;
            while let Some(frame) = end.input.frame().map_err(io::Error::other)? {
                self.received[index].push(frame.to_vec());
                end.input.consume();
            }
        }
        if end.output.is_empty() {
            Ok(())
        } else {
            end.flush()
        }
    }

    /// The dialler's principal if a frame gets through each way, or else both ends' errors.
    fn outcome(mut self) -> Result<Option<String>, String> {
        (0..2).for_each(|from| self.send(from, "hello".into()));
        let has_failed = |pair: &Self| pair.errors.iter().all(Option::is_some);
        self.run_until(|pair| has_failed(pair) || pair.received == [[b"hello"]; 2]);
        let [Some(near), Some(far)] = &self.errors else {
            return Ok(self.ends[1].principal().map(str::to_owned));
        };
        assert!(self.received.iter().all(Vec::is_empty), "a frame got by");
        assert!(self.ends[1].fill().is_err(), "a failure is final");
        Err(format!("dialler: {near} / listener: {far}"))
    }
}

fn meet(acceptor: &Acceptor, connector: &Connector) -> Result<Option<String>, String> {
    Pair::new(acceptor, connector, "localhost").outcome()
}

#[track_caller]
fn assert_refused(outcome: Result<Option<String>, String>, cause: &str) {
    let errors = outcome.expect_err(cause);
    assert!(
        errors.contains(cause) && !errors.contains("hunter"),
        "{errors}"
    );
}

#[test]
fn each_mechanism_admits_the_right_password_and_no_other() {
    let authority = Authority::new("ca");
    for protocol in ["SASL_PLAINTEXT", "SASL_SSL"] {
        let listener = acceptor(protocol, &(authority.member("node") + USERS));
        for mechanism in ["PLAIN", "SCRAM-SHA-256", "scram-sha-512"] {
            let log_in = |user, password| {
                let text = authority.trust() + &login(mechanism, user, password);
                meet(&listener, &connector(protocol, &text))
            };
            assert_eq!(log_in("alice", "hunter2"), Ok(Some("alice".into())));
            assert_eq!(log_in("a,b=c", "q\"; 'z"), Ok(Some("a,b=c".into())));
            assert_refused(log_in("alice", "hunter3"), "wrong password for \"alice\"");
            assert_refused(log_in("bob", "hunter2"), "refused the user \"bob\"");
        }
    }
}

#[test]
fn a_mechanism_that_is_not_enabled_is_refused_with_those_that_are() {
    let listener = acceptor(
        "SASL_PLAINTEXT",
        &format!("{USERS}sasl.enabled.mechanisms=PLAIN"),
    );
    let client = connector(
        "SASL_PLAINTEXT",
        &login("SCRAM-SHA-256", "alice", "hunter2"),
    );
    assert_refused(
        meet(&listener, &client),
        "offers the mechanisms [\"PLAIN\"]",
    );
}

#[test]
fn a_server_needs_a_trusted_certificate_that_is_current_and_names_its_host() {
    let (ours, other) = (Authority::new("ours"), Authority::new("other"));
    let (listener, client) = (
        acceptor("SSL", &ours.member("node")),
        connector("SSL", &ours.trust()),
    );
    assert_eq!(meet(&listener, &client), Ok(None));
    let by_address = |client: &Connector| Pair::new(&listener, client, "127.0.0.1").outcome();
    assert_refused(by_address(&client), "subject alternative names");
    assert_refused(
        meet(&listener, &connector("SSL", &other.trust())),
        "UnknownIssuer",
    );

    let any_host = |ca: &Authority| {
        connector(
            "SSL",
            &(ca.trust() + "ssl.endpoint.identification.algorithm="),
        )
    };
    assert_eq!(by_address(&any_host(&ours)), Ok(None));
    assert_refused(by_address(&any_host(&other)), "UnknownIssuer");

    let expired = ours.identity("node", |it| it.not_after = rcgen::date_time_ymd(2001, 1, 1));
    assert_refused(meet(&acceptor("SSL", &expired), &client), "expired");
}

#[test]
fn a_client_certificate_gives_a_principal_that_no_other_subject_can_spell() {
    let (ours, other) = (Authority::new("ours"), Authority::new("other"));
    for version in ["TLSv1.2", "TLSv1.3"] {
        let asking = |level| {
            let text = format!("ssl.client.auth={level}\nssl.enabled.protocols={version}");
            acceptor("SSL", &(ours.member("node") + &text))
        };
        let (required, requested) = (asking("required"), asking("requested"));
        let show = |listener, identity: &str| {
            meet(listener, &connector("SSL", &(ours.trust() + identity)))
        };
        let two_parts = ours.identity("a", |it| {
            it.distinguished_name.push(DnType::OrganizationName, "b")
        });
        assert_eq!(show(&required, &two_parts), Ok(Some("O=b,CN=a".into())));
        let one_part = ours.identity("a,O=b", |_| {});
        assert_eq!(show(&requested, &one_part), Ok(Some(r"CN=a\,O\=b".into())));
        assert_eq!(show(&requested, ""), Ok(None));
        assert_refused(show(&required, ""), "no certificates");
        assert_refused(
            show(&requested, &other.identity("a", |_| {})),
            "UnknownIssuer",
        );
    }
}

#[test]
fn versions_and_ciphers_that_are_not_enabled_are_not_spoken() {
    let authority = Authority::new("ca");
    for [theirs, ours] in [
        [
            "ssl.enabled.protocols=TLSv1.3",
            "ssl.enabled.protocols=TLSv1.1,TLSv1.2",
        ],
        [
            "ssl.cipher.suites=TLS_AES_256_GCM_SHA384",
            "ssl.cipher.suites=TLS_AES_128_GCM_SHA256",
        ],
    ] {
        let listener = acceptor("SSL", &(authority.member("node") + theirs));
        let client = connector("SSL", &(authority.trust() + ours));
        assert_refused(meet(&listener, &client), "incompatible");
    }
}

#[test]
fn a_listener_for_nodes_admits_its_own_name_and_super_users_alone() {
    let authority = Authority::new("ca");
    let settings = config(&(authority.member("node") + "ssl.client.auth=requested"));
    let settings = settings.listener("L", Protocol::Ssl);
    let own = Connector::for_node(&settings, "").unwrap();
    let peers = Peers::parse("User:CN=second; User:third").unwrap();
    let listener = Acceptor::for_nodes(&settings, peers, &own)
        .unwrap()
        .without_clients();
    assert_eq!(meet(&listener, &own), Ok(Some("CN=node".into())));
    let show = |text: String| meet(&listener, &connector("SSL", &text));
    assert_eq!(
        show(authority.member("second")),
        Ok(Some("CN=second".into()))
    );
    assert_refused(
        show(authority.member("third")),
        "User:CN=third tried to act as a node",
    );
    assert_refused(
        show(authority.trust()),
        "User:ANONYMOUS tried to act as a node",
    );

    let (private, key) = Acceptor::private();
    assert!(meet(&private, &key).is_ok());
    assert_refused(meet(&private, &Acceptor::private().1), "wrong password");
}

#[test]
fn frames_of_any_size_cross_tls_both_ways_whole_and_in_order() {
    let seed = 11;
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let authority = Authority::new("ca");
    let listener = acceptor("SSL", &authority.member("node"));
    let mut pair = Pair::new(
        &listener,
        &connector("SSL", &authority.trust()),
        "localhost",
    );
    // Small buffers make the sockets refuse writes often.
    for end in &pair.ends {
        rustix::net::sockopt::set_socket_send_buffer_size(end.stream(), 64 << 10).unwrap();
    }
    let mut expected: [Vec<Vec<u8>>; 2] = Default::default();
    for index in 0..200 {
        let (from, bits) = (random.usize(..2), random.u32(0..21));
        let payload = vec![index; random.usize(..1 << bits)];
        pair.send(from, payload.clone().into());
        expected[1 - from].push(payload);
        if random.u8(..8) == 0 || index == 199 {
            pair.run_until(|pair| (0..2).all(|at| pair.received[at].len() == expected[at].len()));
        }
    }
    assert!(pair.received == expected);
}
