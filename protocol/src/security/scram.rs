//! SCRAM (RFC 5802), without channel binding. As in Kafka, passwords are not normalised.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ring::{digest, hmac, pbkdf2};

/// What our servers ask for. It is also Kafka's default.
pub(super) const ITERATIONS: u32 = 4_096;
/// Fewer would make a password easy to guess from a proof, and more would stall whoever dials.
const ITERATIONS_ALLOWED: RangeInclusive<u32> = ITERATIONS..=65_536;
const NO_BINDING: &str = "n,,";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Hash(hmac::Algorithm, pbkdf2::Algorithm);

/// What a password becomes with one salt.
#[derive(Clone)]
pub(super) struct Keys {
    client: hmac::Tag,
    pub verifier: Verifier,
}

/// What a server keeps. It is not enough to log in with.
#[derive(Clone)]
pub(super) struct Verifier {
    pub hash: Hash,
    pub stored: Vec<u8>,
    pub server: Vec<u8>,
}

/// A server between its first message and the client's proof.
pub(super) struct Challenge {
    pub user: String,
    header: String,
    nonce: String,
    transcript: String,
}

impl Hash {
    pub fn sha256() -> Self {
        Self(hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256)
    }

    pub fn sha512() -> Self {
        Self(hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512)
    }

    pub fn derive(self, password: &str, salt: &[u8], iterations: u32) -> Keys {
        let rounds = NonZeroU32::new(iterations).expect("iterations are in range");
        let mut salted = vec![0; self.0.digest_algorithm().output_len()];
        pbkdf2::derive(self.1, rounds, salt, password.as_bytes(), &mut salted);
        self.keys(&salted)
    }

    pub fn keys(self, salted_password: &[u8]) -> Keys {
        let client = self.sign(salted_password, "Client Key");
        let verifier = Verifier {
            hash: self,
            stored: self.digest(client.as_ref()).as_ref().to_vec(),
            server: self.sign(salted_password, "Server Key").as_ref().to_vec(),
        };
        Keys { client, verifier }
    }

    fn sign(self, key: &[u8], text: &str) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(self.0, key), text.as_bytes())
    }

    fn digest(self, bytes: &[u8]) -> digest::Digest {
        digest::digest(self.0.digest_algorithm(), bytes)
    }
}

impl Verifier {
    /// Turns a client's key into its proof, and a proof back into the key.
    fn mask(&self, bytes: &[u8], transcript: &str) -> Vec<u8> {
        let signature = self.hash.sign(self.stored.as_ref(), transcript);
        let pairs = bytes.iter().zip(signature.as_ref());
        pairs.map(|(a, b)| a ^ b).collect()
    }

    fn last_word(&self, transcript: &str) -> String {
        let signature = self.hash.sign(self.server.as_ref(), transcript);
        format!("v={}", BASE64.encode(signature))
    }
}

impl Challenge {
    /// Reads a client's first message and gives the server's. `None` if it is malformed.
    pub fn new(
        message: &str,
        own_nonce: &str,
        salt_and_iterations: impl FnOnce(&str) -> (Vec<u8>, u32),
    ) -> Option<(Self, String)> {
        let mut parts = message.splitn(3, ',');
        let (binding, acts_as, bare) = (parts.next()?, parts.next()?, parts.next()?);
        let [name, nonce] = fields(bare, ["n=", "r="])?;
        let acts_as_itself = acts_as.is_empty() || acts_as.strip_prefix("a=") == Some(name);
        if !["n", "y"].contains(&binding) || !acts_as_itself {
            return None;
        }
        let user = name.replace("=2C", ",").replace("=3D", "=");
        let nonce = format!("{nonce}{own_nonce}");
        let (salt, iterations) = salt_and_iterations(&user);
        let salt = BASE64.encode(salt);
        let reply = format!("r={nonce},s={salt},i={iterations}");
        let challenge = Self {
            user,
            header: BASE64.encode(format!("{binding},{acts_as},")),
            nonce,
            transcript: format!("{bare},{reply}"),
        };
        Some((challenge, reply))
    }

    /// The server's last message, if the client's holds a true proof.
    pub fn verify(&self, message: &str, verifier: &Verifier) -> Option<String> {
        let (signed, proof) = message.rsplit_once(",p=")?;
        let [header, nonce] = fields(signed, ["c=", "r="])?;
        let transcript = format!("{},{signed}", self.transcript);
        let key = verifier.mask(&BASE64.decode(proof).ok()?, &transcript);
        let is_proven = is_same(
            verifier.hash.digest(&key).as_ref(),
            verifier.stored.as_ref(),
        );
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        (is_proven && header == self.header && nonce.ends_with(&self.nonce))
            .then(|| verifier.last_word(&transcript))
    }
}

/// A client's first message.
pub(super) fn greet(user: &str, nonce: &str) -> String {
    let name = user.replace('=', "=3D").replace(',', "=2C");
    format!("{NO_BINDING}n={name},r={nonce}")
}

/// A client's last message, and the answer that only a server that knows the password can give.
pub(super) fn prove(
    greeting: &str,
    challenge: &str,
    keys_for: impl FnOnce(Vec<u8>, u32) -> Keys,
) -> Option<(String, String)> {
    let bare = greeting.strip_prefix(NO_BINDING)?;
    let [_, own_nonce] = fields(bare, ["n=", "r="])?;
    let [nonce, salt, iterations] = fields(challenge, ["r=", "s=", "i="])?;
    let iterations = iterations.parse().ok()?;
    if !nonce.starts_with(own_nonce) || !ITERATIONS_ALLOWED.contains(&iterations) {
        return None;
    }
    let Keys { client, verifier } = keys_for(BASE64.decode(salt).ok()?, iterations);
    let signed = format!("c={},r={nonce}", BASE64.encode(NO_BINDING));
    let transcript = format!("{bare},{challenge},{signed}");
    let proof = BASE64.encode(verifier.mask(client.as_ref(), &transcript));
    Some((
        format!("{signed},p={proof}"),
        verifier.last_word(&transcript),
    ))
}

/// Takes a time that says nothing about where two secrets differ.
pub(super) fn is_same(a: &[u8], b: &[u8]) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &[]);
    hmac::verify(&key, a, hmac::sign(&key, b).as_ref()).is_ok()
}

/// Unguessable and printable, with no comma.
pub(super) fn nonce() -> String {
    let bytes = ring::rand::generate::<[u8; 24]>(&ring::rand::SystemRandom::new());
    BASE64.encode(bytes.expect("the kernel gives random bytes").expose())
}

/// The first attributes of a message, which must be these. Extensions may follow.
fn fields<'a, const N: usize>(message: &'a str, names: [&str; N]) -> Option<[&'a str; N]> {
    let (mut parts, mut found) = (message.split(','), [""; N]);
    for (field, name) in found.iter_mut().zip(names) {
        *field = parts.next()?.strip_prefix(name)?;
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The exchange in section 3 of RFC 7677.
    #[test]
    fn both_ends_say_what_the_standard_says_and_a_proof_works_once() {
        let salt = BASE64.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let keys = |password| Hash::sha256().derive(password, &salt, ITERATIONS);
        let greeting = greet("user", "rOprNGfwEbeRWgbNEkqO");
        let challenge =
            |nonce| Challenge::new(&greeting, nonce, |_| (salt.clone(), ITERATIONS)).unwrap();
        let (server, first) = challenge("%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
        let (proof, expected) = prove(&greeting, &first, |_, _| keys("pencil")).unwrap();
        assert!(proof.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        assert_eq!(expected, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        let right = keys("pencil").verifier;
        assert_eq!(server.verify(&proof, &right), Some(expected));
        assert_eq!(server.verify(&proof, &keys("pen").verifier), None);
        assert_eq!(challenge("later").0.verify(&proof, &right), None);
    }

    #[test]
    fn a_client_refuses_a_weak_or_foreign_challenge() {
        for challenge in [
            "r=ab,s=AAAA,i=1",
            "r=ab,s=AAAA,i=99999999",
            "r=xb,s=AAAA,i=4096",
        ] {
            assert!(prove(&greet("u", "a"), challenge, |_, _| unreachable!()).is_none());
        }
    }

    #[test]
    fn nobody_may_act_as_another() {
        let accepts = |message| Challenge::new(message, "x", |_| (vec![1], ITERATIONS)).is_some();
        assert!(accepts("n,a=alice,n=alice,r=1"));
        assert!(!accepts("n,a=node,n=alice,r=1"));
    }
}
