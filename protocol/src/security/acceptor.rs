//! What a listener asks of those who connect.

use std::sync::Arc;
use std::{fmt, io};

use rustls::{ServerConfig, ServerConnection};

use super::jaas::Login;
use super::mechanism::{Credentials, Mechanism, Users};
use super::peers::Peers;
use super::stored::StoredUsers;
use super::tls::Tls;
use super::tls_config::{self, ClientAuth};
use super::{ConfigError, Connector, ListenerConfig, SecurityError, ServedApis, Session};
use super::{sasl, scram};

/// A listener's security. The default is plain text, where anybody may act as a node.
#[derive(Clone, Default)]
pub struct Acceptor {
    tls: Option<Arc<ServerConfig>>,
    requires_certificate: bool,
    users: Option<Arc<[Users]>>,
    stored_users: Option<StoredUsers>,
    /// `None` admits everybody.
    peers: Option<Peers>,
    is_for_peers_only: bool,
}

impl Acceptor {
    /// A listener for clients alone.
    pub fn for_clients(config: &ListenerConfig<'_>) -> Result<Self, ConfigError> {
        Self::new(config, Peers::default(), None)
    }

    /// A listener that nodes dial too. They are `peers`, and whoever logs in as `own` does.
    pub fn for_nodes(
        config: &ListenerConfig<'_>,
        mut peers: Peers,
        own: &Connector,
    ) -> Result<Self, ConfigError> {
        Arc::make_mut(&mut peers.names).extend(own.principal().map(str::to_owned));
        Self::new(config, peers, own.credentials.as_deref())
    }

    /// A listener that only the returned connector can use, through a password made up now.
    pub fn private() -> (Self, Connector) {
        let (user, mechanism) = ("this node".to_owned(), Mechanism::ScramSha256);
        let peers = Peers {
            names: Arc::new([user.clone()].into()),
            includes_anonymous: false,
        };
        let password = scram::nonce();
        let login = Login { user, password };
        let acceptor = Self {
            users: Some([Users::new(mechanism, [login.clone()])].into()),
            peers: Some(peers),
            is_for_peers_only: true,
            ..Self::default()
        };
        let connector = Connector::logging_in(Credentials::new(mechanism, login));
        (acceptor, connector)
    }

    /// Closes, at the end of the handshake, every connection that is not a node's.
    pub fn without_clients(mut self) -> Self {
        self.is_for_peers_only = true;
        self
    }

    /// Lets these SCRAM users log in too. A name that may act as a node on this listener is never
    /// taken from them, or whoever may add users could act as one.
    pub fn with_stored_users(&self, stored: StoredUsers) -> Self {
        let nodes = self.peers.clone().unwrap_or_default();
        let stored_users: StoredUsers = Arc::new(move |mechanism, user| {
            stored(mechanism, user).filter(|_| !nodes.contains(Some(user)))
        });
        Self {
            stored_users: Some(stored_users),
            ..self.clone()
        }
    }

    /// Whether somebody with neither a password nor a certificate is served.
    pub fn admits_strangers(&self) -> bool {
        let bars_clients = self.is_for_peers_only && self.check_peer(None).is_err();
        self.users.is_none() && !self.requires_certificate && !bars_clients
    }

    /// Fails unless a connection's [`principal`](crate::connection::Connection::principal) may
    /// act as a node of the cluster.
    pub fn check_peer(&self, principal: Option<&str>) -> io::Result<()> {
        (self.peers.as_ref()).map_or(Ok(()), |peers| Ok(peers.check(principal)?))
    }

    /// `None` if there is nothing to negotiate or to check.
    pub(crate) fn session(&self, apis: ServedApis) -> io::Result<Option<Session>> {
        let only = self.peers.clone().filter(|_| self.is_for_peers_only);
        let tls = self.tls.clone().map(ServerConnection::new).transpose();
        let tls = tls.map_err(|error| SecurityError::tls(&error))?;
        let sasl = (self.users.clone())
            .map(|users| sasl::Server::new(users, self.stored_users.clone(), apis));
        let is_needed = tls.is_some() || sasl.is_some() || only.is_some();
        Ok(is_needed.then(|| Session::server(tls.map(Tls::new), sasl, only)))
    }

    fn new(
        config: &ListenerConfig<'_>,
        peers: Peers,
        own: Option<&Credentials>,
    ) -> Result<Self, ConfigError> {
        let tls = (config.protocol.has_tls()).then(|| tls_config::server(config));
        let users = config.protocol.has_sasl().then(|| users(config, own));
        Ok(Self {
            tls: tls.transpose()?,
            requires_certificate: tls_config::client_auth(config)? == ClientAuth::Required,
            users: users.transpose()?,
            stored_users: None,
            peers: Some(peers),
            is_for_peers_only: false,
        })
    }
}

impl ListenerConfig<'_> {
    /// Whether the listener can learn who connects, from a password or a certificate.
    pub fn can_identify(&self) -> Result<bool, ConfigError> {
        Ok(self.protocol.has_sasl() || tls_config::client_auth(self)? != ClientAuth::None)
    }
}

fn users(
    config: &ListenerConfig<'_>,
    own: Option<&Credentials>,
) -> Result<Arc<[Users]>, ConfigError> {
    let enabled = Mechanism::enabled(config)?;
    if let Some(own) = own.filter(|own| !enabled.contains(&own.mechanism)) {
        return Err(ConfigError::Invalid {
            setting: "sasl.enabled.mechanisms".to_owned(),
            problem: format!("nodes log in with {}; add it", own.mechanism.name()),
        });
    }
    let read = |mechanism: Mechanism| {
        let (value, jaas) = mechanism.jaas(config)?;
        let mut logins: Vec<Login> = jaas.users().collect();
        if let Some(Credentials { login, .. }) = own.filter(|own| own.mechanism == mechanism) {
            if (logins.iter()).any(|it| it.user == login.user && it.password != login.password) {
                return Err(value.error("`password` differs from that user's `user_NAME` option"));
            }
            logins.push(login.clone());
        }
        if logins.is_empty() && mechanism.scram().is_none() {
            return Err(value.error(r#"nobody could log in; add user_NAME="password" options"#));
        }
        Ok(Users::new(mechanism, logins))
    };
    enabled.into_iter().map(read).collect()
}

/// Equal if they are copies of one value, or hold no keys and admit the same.
impl PartialEq for Acceptor {
    fn eq(&self, other: &Self) -> bool {
        let keys = |it: &Self| {
            let users = it.users.as_ref().map(|users| users.as_ptr());
            (
                it.tls.as_ref().map(Arc::as_ptr),
                users,
                it.is_for_peers_only,
            )
        };
        keys(self) == keys(other) && self.peers == other.peers
    }
}

impl Eq for Acceptor {}

impl fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Acceptor"))
            .field("tls", &self.tls.is_some())
            .field("sasl", &self.users.is_some())
            .field("peers", &self.peers)
            .finish()
    }
}
