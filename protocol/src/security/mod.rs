//! TLS and SASL for both ends of a connection, under Kafka's setting names.
//!
//! Settings become an [`Acceptor`] for a listener, or a [`Connector`] for whoever dials. A
//! [`Connection`](crate::connection::Connection) or a [`Client`](crate::client::Client) that is
//! given one shakes hands by itself, and passes no frame either way until that has succeeded.
//!
//! No error and no `Debug` output of this module holds a password or a key.

mod acceptor;
mod certificate;
mod config;
mod connector;
mod error;
mod jaas;
mod keystore;
mod mechanism;
mod peers;
mod renewal;
mod sasl;
mod scram;
mod session;
mod stored;
mod stores;
#[cfg(test)]
mod tests;
mod tls;
mod tls_config;
mod verifier;

pub use acceptor::Acceptor;
pub use config::{Config, ListenerConfig, Protocol};
pub use connector::Connector;
pub use error::{ConfigError, SecurityError};
pub use peers::Peers;
pub use renewal::Renewal;
pub use sasl::ServedApis;
pub(crate) use session::{Session, Stream};
pub use stored::{ScramCredential, ScramMechanism, StoredUsers};
