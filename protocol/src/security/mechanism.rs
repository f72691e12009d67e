//! The SASL mechanisms as exchanges of tokens: a listener's users, and a dialler's credentials.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ring::hmac;

use super::config::Value;
use super::jaas::{Jaas, Login};
use super::scram::{self, Challenge, Hash, Keys, Verifier};
use super::stored::{ScramMechanism, StoredUsers};
use super::{ConfigError, ListenerConfig, SecurityError};

/// Each broker has its own salt for a user, and a new one after a restart.
const REMEMBERED_SALTS_MAX: usize = 256;
const JAAS: &str = "sasl.jaas.config";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl Mechanism {
    const ALL: [Self; 3] = [Self::ScramSha512, Self::ScramSha256, Self::Plain];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }

    /// `name` is all or a part of `value`.
    pub fn parse(name: &str, value: Value<'_>) -> Result<Self, ConfigError> {
        let found = (Self::ALL.into_iter()).find(|it| it.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| value.error("expected PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"))
    }

    /// Never empty.
    pub fn enabled(config: &ListenerConfig<'_>) -> Result<Vec<Self>, ConfigError> {
        const NAME: &str = "sasl.enabled.mechanisms";
        let has_jaas = |it: &Self| config.own(&it.jaas_name()).is_some();
        let enabled: Vec<Self> = match config.first_of(&[NAME]) {
            Some(value) => {
                (value.items().map(|name| Self::parse(name, value))).collect::<Result<_, _>>()?
            }
            None => Self::ALL.into_iter().filter(has_jaas).collect(),
        };
        if enabled.is_empty() {
            return Err(config.lacks(NAME, "name PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"));
        }
        Ok(enabled)
    }

    /// A listener's JAAS string for this mechanism.
    pub fn jaas<'a>(self, config: &ListenerConfig<'a>) -> Result<(Value<'a>, Jaas), ConfigError> {
        let name = self.jaas_name();
        let value = config.first_of(&[&name, JAAS]).ok_or_else(|| {
            config.lacks(&name, "give a JAAS string with the names and passwords")
        })?;
        Ok((value, Jaas::parse(value)?))
    }

    fn jaas_name(self) -> String {
        format!("{}.{JAAS}", self.name().to_ascii_lowercase())
    }

    pub fn scram(self) -> Option<ScramMechanism> {
        match self {
            Self::Plain => None,
            Self::ScramSha256 => Some(ScramMechanism::Sha256),
            Self::ScramSha512 => Some(ScramMechanism::Sha512),
        }
    }

    fn hash(self) -> Option<Hash> {
        self.scram().map(ScramMechanism::hash)
    }
}

/// Who may log in to a listener with one mechanism. No password is kept.
pub(super) struct Users {
    pub mechanism: Mechanism,
    /// Makes the salts, so that an unknown name gets one just as a known name does.
    pepper: hmac::Key,
    known: BTreeMap<String, Secret>,
    /// Checked in place of an unknown user's, which then takes as long.
    decoy: Secret,
}

enum Secret {
    Plain(hmac::Tag),
    Scram(Box<Verifier>),
}

/// What a server makes of a token.
pub(super) enum Verdict {
    Challenge(Challenge, String),
    Welcome { user: String, token: String },
}

impl Users {
    pub fn new(mechanism: Mechanism, logins: impl IntoIterator<Item = Login>) -> Self {
        let pepper = hmac::Key::new(hmac::HMAC_SHA256, scram::nonce().as_bytes());
        let secret = |user: &str, password: &str| match mechanism.hash() {
            None => Secret::Plain(hmac::sign(&pepper, password.as_bytes())),
            Some(hash) => {
                let keys = hash.derive(password, &salt(&pepper, user), scram::ITERATIONS);
                Secret::Scram(Box::new(keys.verifier))
            }
        };
        let entry = |login: Login| (login.user.clone(), secret(&login.user, &login.password));
        Self {
            mechanism,
            known: logins.into_iter().map(entry).collect(),
            decoy: secret("", &scram::nonce()),
            pepper,
        }
    }

    /// Takes a client's token, with the challenge that it answers unless it is the first. A user of
    /// the settings hides a stored one of the same name.
    pub fn judge(
        &self,
        token: &[u8],
        asked: Option<Challenge>,
        stored: Option<&StoredUsers>,
    ) -> Result<Verdict, SecurityError> {
        let stored = |user: &str| {
            let mechanism = self
                .mechanism
                .scram()
                .filter(|_| !self.known.contains_key(user))?;
            Some((stored?(mechanism, user)?, mechanism))
        };
        let malformed = || SecurityError::sasl(format!("malformed {}", self.mechanism.name()));
        let token = str::from_utf8(token).map_err(|_| malformed())?;
        let (user, proof) = match &asked {
            Some(challenge) => (challenge.user.as_str(), token),
            None if self.mechanism == Mechanism::Plain => {
                match token.splitn(3, '\0').collect::<Vec<_>>()[..] {
                    [acts_as, user, password] if ["", user].contains(&acts_as) => (user, password),
                    _ => return Err(malformed()),
                }
            }
            None => {
                let first = Challenge::new(token, &scram::nonce(), |user| match stored(user) {
                    Some((credential, _)) => (credential.salt, credential.iterations),
                    None => (salt(&self.pepper, user), scram::ITERATIONS),
                });
                let (challenge, reply) = first.ok_or_else(malformed)?;
                return Ok(Verdict::Challenge(challenge, reply));
            }
        };
        let stored =
            stored(user).map(|(it, mechanism)| Secret::Scram(it.verifier(mechanism).into()));
        let known = self.known.get(user).or(stored.as_ref());
        let last_word = match known.unwrap_or(&self.decoy) {
            Secret::Plain(tag) => (hmac::verify(&self.pepper, proof.as_bytes(), tag.as_ref()).ok())
                .map(|()| String::new()),
            Secret::Scram(verifier) => asked.as_ref().and_then(|it| it.verify(proof, verifier)),
        };
        let user = user.to_owned();
        match (known, last_word) {
            (Some(_), Some(token)) => Ok(Verdict::Welcome { user, token }),
            (Some(_), None) => Err(SecurityError::sasl(format!("wrong password for {user:?}"))),
            // The name is left out: it may be a password that was typed in the wrong place.
            (None, _) => Err(SecurityError::sasl("unknown user")),
        }
    }
}

fn salt(pepper: &hmac::Key, user: &str) -> Vec<u8> {
    hmac::sign(pepper, format!("salt\0{user}").as_bytes()).as_ref()[..16].to_vec()
}

/// What a dialler logs in with.
pub(super) struct Credentials {
    pub mechanism: Mechanism,
    pub login: Login,
    /// By salt and iterations. Deriving takes milliseconds, and diallers run on event loops.
    derived: Mutex<BTreeMap<(Vec<u8>, u32), Keys>>,
}

/// A dialler that has sent a token.
pub(super) enum Attempt {
    Greeted(String),
    /// The server's last token must be this.
    Expects(String),
}

impl Credentials {
    pub fn new(mechanism: Mechanism, login: Login) -> Arc<Self> {
        Arc::new(Self {
            mechanism,
            login,
            derived: Mutex::default(),
        })
    }

    /// Gives the first token.
    pub fn begin(&self) -> (Attempt, String) {
        let Login { user, password } = &self.login;
        if self.mechanism == Mechanism::Plain {
            let token = format!("\0{user}\0{password}");
            return (Attempt::Expects(String::new()), token);
        }
        let greeting = scram::greet(user, &scram::nonce());
        (Attempt::Greeted(greeting.clone()), greeting)
    }

    /// Takes the server's token and gives the next one. `None` once the login has succeeded.
    pub fn answer(
        &self,
        attempt: &Attempt,
        token: &[u8],
    ) -> Result<Option<(Attempt, String)>, SecurityError> {
        match attempt {
            Attempt::Expects(last) if scram::is_same(last.as_bytes(), token) => Ok(None),
            Attempt::Expects(_) => Err(SecurityError::sasl(
                "the server did not prove that it knows the password",
            )),
            Attempt::Greeted(greeting) => {
                let challenge = String::from_utf8_lossy(token);
                let proven = scram::prove(greeting, &challenge, |salt, i| self.keys(salt, i));
                let (token, last) = proven.ok_or_else(|| {
                    SecurityError::sasl("the server's challenge is malformed, too weak or too dear")
                })?;
                Ok(Some((Attempt::Expects(last), token)))
            }
        }
    }

    fn keys(&self, salt: Vec<u8>, iterations: u32) -> Keys {
        let hash = self.mechanism.hash().expect("only SCRAM greets");
        let mut derived = self.derived.lock().expect("no panic holds the lock");
        if derived.len() >= REMEMBERED_SALTS_MAX {
            derived.clear();
        }
        let derive =
            |(salt, _): &(Vec<u8>, u32)| hash.derive(&self.login.password, salt, iterations);
        derived
            .entry((salt, iterations))
            .or_insert_with_key(derive)
            .clone()
    }
}
