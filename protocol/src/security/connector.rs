//! How a client, or a node that dials another, proves who it is and checks whom it reached.

use std::sync::Arc;
use std::{fmt, io};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use super::config::Value;
use super::jaas::{Jaas, Login};
use super::mechanism::{Credentials, Mechanism};
use super::tls::Tls;
use super::tls_config;
use super::{Config, ConfigError, ListenerConfig, Protocol, SecurityError, Session};

/// A dialler's security. The default is plain text.
#[derive(Clone, Default)]
pub struct Connector {
    tls: Option<Arc<ClientConfig>>,
    /// Of the certificate that it shows.
    subject: Option<String>,
    accepts_any_host: bool,
    pub(super) credentials: Option<Arc<Credentials>>,
}

impl Connector {
    /// For a node that dials other nodes' listeners of this name. The setting `mechanism` names
    /// the SASL mechanism; without it, the listener's first is used.
    pub fn for_node(config: &ListenerConfig<'_>, mechanism: &str) -> Result<Self, ConfigError> {
        let mut connector = Self::with_tls(config)?;
        if config.protocol.has_sasl() {
            let mechanism = match config.first_of(&[mechanism]) {
                Some(value) => Mechanism::parse(value.text, value)?,
                None => Mechanism::enabled(config)?[0],
            };
            let (value, jaas) = mechanism.jaas(config)?;
            connector.credentials = Some(Credentials::new(mechanism, login(value, &jaas)?));
        }
        Ok(connector)
    }

    /// The name that a listener will know it by.
    pub fn principal(&self) -> Option<&str> {
        let user = self.credentials.as_ref().map(|own| &own.login.user);
        user.or(self.subject.as_ref()).map(String::as_str)
    }

    /// Whether it speaks TLS without checking that a certificate names the host that was dialled.
    pub fn accepts_any_host(&self) -> bool {
        self.accepts_any_host
    }

    pub(crate) fn logs_in(&self) -> bool {
        self.credentials.is_some()
    }

    /// `None` for plain text. `host` is the name or IP address that the certificate must hold.
    pub(crate) fn session(&self, host: &str) -> io::Result<Option<Session>> {
        let tls = self.tls.clone().map(|config| {
            let name = ServerName::try_from(host.to_owned())
                .map_err(|_| SecurityError::Tls(format!("no certificate can name {host:?}")))?;
            ClientConnection::new(config, name).map_err(|error| SecurityError::tls(&error))
        });
        let tls = tls.transpose()?.map(Tls::new);
        let is_needed = tls.is_some() || self.logs_in();
        Ok(is_needed.then(|| Session::client(tls, self.credentials.clone())))
    }

    pub(super) fn logging_in(credentials: Arc<Credentials>) -> Self {
        Self {
            credentials: Some(credentials),
            ..Self::default()
        }
    }

    /// Takes Java's names or librdkafka's.
    pub(crate) fn for_client(config: &Config) -> Result<Self, ConfigError> {
        const PROTOCOL: &str = "security.protocol";
        let expected = format!("expected one of {}", Protocol::NAMES.join(", "));
        let is_about_security =
            |name: &String| name.starts_with("ssl.") || name.starts_with("sasl.");
        let protocol = match config.get(PROTOCOL) {
            Some(value) => Protocol::named(value.text).ok_or_else(|| value.error(expected))?,
            // Kafka would fall back on plain text, which is not what such a file means.
            None if config.unused().iter().any(is_about_security) => {
                return Err(config.client(Protocol::Plaintext).lacks(PROTOCOL, expected));
            }
            None => Protocol::Plaintext,
        };
        let config = config.client(protocol);
        let mut connector = Self::with_tls(&config)?;
        if protocol.has_sasl() {
            connector.credentials = Some(client_credentials(&config)?);
        }
        Ok(connector)
    }

    fn with_tls(config: &ListenerConfig<'_>) -> Result<Self, ConfigError> {
        if !config.protocol.has_tls() {
            return Ok(Self::default());
        }
        let (tls, subject) = tls_config::client(config)?;
        Ok(Self {
            tls: Some(tls),
            subject,
            accepts_any_host: !tls_config::verifies_host_names(config)?,
            credentials: None,
        })
    }
}

fn client_credentials(config: &ListenerConfig<'_>) -> Result<Arc<Credentials>, ConfigError> {
    const MECHANISM: &str = "sasl.mechanism";
    const JAAS: &str = "sasl.jaas.config";
    let value = config.first_of(&[MECHANISM, "sasl.mechanisms"]);
    let value = value
        .ok_or_else(|| config.lacks(MECHANISM, "name PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"))?;
    let mechanism = Mechanism::parse(value.text, value)?;
    let login = match [JAAS, "sasl.username", "sasl.password"].map(|it| config.first_of(&[it])) {
        [Some(value), ..] => login(value, &Jaas::parse(value)?)?,
        [None, Some(user), Some(password)] => Login {
            user: user.text.to_owned(),
            password: password.text.to_owned(),
        },
        _ => return Err(config.lacks(JAAS, "give it, or sasl.username and sasl.password")),
    };
    Ok(Credentials::new(mechanism, login))
}

fn login(value: Value<'_>, jaas: &Jaas) -> Result<Login, ConfigError> {
    let problem = r#"there is nothing to log in with; add username="NAME" password="PASSWORD""#;
    jaas.login().ok_or_else(|| value.error(problem))
}

/// Equal if both are plain text, or copies of one value.
impl PartialEq for Connector {
    fn eq(&self, other: &Self) -> bool {
        let keys = |it: &Self| {
            let credentials = it.credentials.as_ref().map(Arc::as_ptr);
            (it.tls.as_ref().map(Arc::as_ptr), credentials)
        };
        keys(self) == keys(other)
    }
}

impl Eq for Connector {}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mechanism = self.credentials.as_ref().map(|own| own.mechanism.name());
        (f.debug_struct("Connector"))
            .field("tls", &self.tls.is_some())
            .field("sasl", &mechanism)
            .finish()
    }
}
