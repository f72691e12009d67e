//! What a client accepts because stock clients do.

use std::io::{Read, Write};
use std::net::TcpListener;

use kafka_protocol::messages::*;

use super::*;
use crate::client::{Client, Options};
use crate::guard::{decode_request, encode_response};
use crate::wire::RequestHeader;

/// The server's settings and the client's, for a certificate that is its own authority.
fn self_signed(hosts: &[&str], adjust: fn(&mut CertificateParams)) -> (Acceptor, String) {
    let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "localhost");
    adjust(&mut params);
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap().pem();
    let [key, certificate] = [key.serialize_pem(), certificate].map(|pem| pem.replace('\n', " "));
    let identity = format!("ssl.keystore.key={key}\nssl.keystore.certificate.chain={certificate}");
    (
        acceptor("SSL", &identity),
        format!("ssl.ca.pem={certificate}"),
    )
}

#[test]
fn a_trusted_self_signed_certificate_must_still_be_current_and_name_its_host() {
    let outcome =
        |(listener, trust): (Acceptor, String)| meet(&listener, &connector("SSL", &trust));
    assert_eq!(outcome(self_signed(&["localhost"], |_| {})), Ok(None));
    assert_eq!(
        outcome(self_signed(&[], |_| {})),
        Ok(None),
        "by its common name"
    );
    assert_refused(
        outcome(self_signed(&["other"], |_| {})),
        "alternative names",
    );
    let expired = self_signed(&[], |it| it.not_after = rcgen::date_time_ymd(2001, 1, 1));
    assert_refused(outcome(expired), "Expired");

    let (stranger, _) = self_signed(&["other"], |_| {});
    let (_, trust) = self_signed(&["other"], |_| {});
    assert!(meet(&stranger, &connector("SSL", &trust)).is_err());
    let careless = connector("SSL", "enable.ssl.certificate.verification=false");
    assert_eq!(meet(&stranger, &careless), Ok(None));
}

/// keytool and openssl made these for the subject `CN=localhost`, with the password `secret`.
#[test]
fn javas_stores_and_encrypted_keys_are_read() {
    let dir = concat!(env!("CARGO_MANIFEST_DIR"), "/src/security/tests/stores");
    let listener = acceptor(
        "SSL",
        &format!(
            "ssl.keystore.location={dir}/plain.pem\nssl.truststore.location={dir}/plain.pem\n\
             ssl.client.auth=required"
        ),
    );
    for (keys, trust) in [
        ("keys.jks", "trust.jks"),
        ("keys.p12", "trust.p12"),
        ("encrypted.pem", ""),
    ] {
        let settings = |password| {
            format!(
                "security.protocol=SSL\nssl.keystore.location={dir}/{keys}\n\
                 ssl.truststore.location={dir}/{trust}\nssl.truststore.password=secret\n\
                 ssl.keystore.password={password}\nssl.key.password={password}"
            )
        };
        let client = connector("SSL", &settings("secret"));
        assert_eq!(
            meet(&listener, &client),
            Ok(Some("CN=localhost".into())),
            "{keys}"
        );
        let error = Connector::for_client(&config(&settings("wrong"))).unwrap_err();
        assert!(
            error.to_string().contains("the password does not open it"),
            "{error}"
        );
    }
}

#[test]
fn a_login_that_expires_is_renewed_on_the_same_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let server = std::thread::spawn(move || {
        let (mut stream, mut asked) = (listener.accept().unwrap().0, Vec::new());
        let mut size = [0; 4];
        while stream.read_exact(&mut size).is_ok() {
            let mut frame = vec![0; u32::from_be_bytes(size) as usize];
            stream.read_exact(&mut frame).unwrap();
            let (header, body) = RequestHeader::parse(&frame).unwrap();
            asked.push(header.api_key);
            let reply = match header.api_key {
                ApiKey::SaslHandshake => {
                    encode_response(&SaslHandshakeResponse::default(), header.response())
                }
                ApiKey::SaslAuthenticate => {
                    let body = Bytes::copy_from_slice(body.rest());
                    let request: SaslAuthenticateRequest =
                        decode_request(body, header.version).unwrap();
                    assert_eq!(request.auth_bytes, "\0alice\0hunter2");
                    // Only the first login expires.
                    let lifetime = i64::from(asked.len() == 2);
                    let reply =
                        SaslAuthenticateResponse::default().with_session_lifetime_ms(lifetime);
                    encode_response(&reply, header.response())
                }
                _ => encode_response(&ApiVersionsResponse::default(), header.response()),
            };
            stream.write_all(&reply.unwrap()).unwrap();
        }
        asked
    });
    let options = Options::from(connector(
        "SASL_PLAINTEXT",
        &login("PLAIN", "alice", "hunter2"),
    ));
    let mut client = Client::connect_with(&address, &options).unwrap();
    // The sleep is the session's lifetime.
    std::thread::sleep(Duration::from_millis(1));
    for _ in 0..3 {
        client
            .call_version(&ApiVersionsRequest::default(), 0)
            .unwrap();
    }
    drop(client);
    let asked = server.join().unwrap();
    let count = |key| asked.iter().filter(|&&it| it == key).count();
    assert_eq!(
        (count(ApiKey::SaslAuthenticate), count(ApiKey::ApiVersions)),
        (2, 4)
    );
}

#[test]
fn mistakes_in_settings_name_the_setting_and_repeat_no_secret() {
    let authority = Authority::new("ca");
    let tls = |text: &str| format!("security.protocol=SSL\n{}{text}", authority.member("a"));
    let jaas = |text| {
        format!("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config={text}")
    };
    let other_key = KeyPair::generate()
        .unwrap()
        .serialize_pem()
        .replace('\n', " ");
    #[rustfmt::skip]
    let cases = [
        ("sasl.password=hunter2".to_owned(), "security.protocol: it is not set"),
        ("security.protocol=TLS".to_owned(), "SASL_SSL"),
        ("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=GSSAPI".to_owned(), "expected PLAIN"),
        (jaas("x.PlainLoginModule required password=\"hunter2;"), "quote is not closed"),
        (jaas("x.PlainLoginModule required username=a password hunter2;"), "option 2"),
        (jaas("x.PlainLoginModule required password=hunter2;"), "add username"),
        (jaas("x.PlainLoginModule required username=a password=\"${file:/hunter2}\";"), "config provider"),
        (jaas("x.Krb5LoginModule required hunter2=1;"), "only PlainLoginModule"),
        (jaas("hunter2"), "login module"),
        (tls("ssl.truststore.type=BKS"), "ssl.truststore.type: expected PEM"),
        (tls("ssl.truststore.certificates=\nssl.ca.location=/dev/null"), "not a PEM, PKCS12 or JKS file"),
        (tls("ssl.keystore.key=-----BEGIN ENCRYPTED PRIVATE KEY----- hunter2 -----END X"), "encrypted"),
        (tls("ssl.keystore.key=-----BEGIN PRIVATE KEY----- hunter2! -----END X"), "base64"),
        (tls("ssl.keystore.key=\nssl.key.location=-----BEGIN PRIVATE KEY----- hunter2"), "not PEM text"),
        (tls("ssl.keystore.key=\nssl.key.location=/key\\\nsasl.password=hunter2"), "backslash"),
        (tls(&format!("ssl.keystore.key={other_key}")), "not that of the first certificate"),
        (tls("ssl.enabled.protocols=TLSv1"), "TLSv1.3, TLSv1.2"),
    ];
    for (text, cause) in cases {
        let error = Connector::for_client(&config(&text)).expect_err(cause);
        let shown = format!("{error} {error:?} {:?}", config(&text));
        assert!(
            shown.contains(cause) && !shown.contains("hunter2"),
            "{shown}"
        );
    }
}
