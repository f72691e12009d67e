//! The sockets on which clients and followers connect. The first loop has them.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::net::TcpListener;
use mio::{Interest, Registry, Token};

use super::socket::TcpSocket;
use crate::core::BrokerLoop;
use crate::settings::Settings;

/// After a failure, such as a want of descriptors.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Listeners {
    sockets: Vec<TcpListener>,
    /// Of every loop.
    registries: Arc<[Registry]>,
    /// Until the broker is in the cluster, clients wait in the listeners' queues.
    is_open: bool,
    retry_at: Option<Instant>,
}

impl Listeners {
    pub(super) fn new(
        sockets: Vec<std::net::TcpListener>,
        registries: Arc<[Registry]>,
        token: Token,
    ) -> io::Result<Self> {
        let sockets = sockets.into_iter().map(|socket| {
            socket.set_nonblocking(true)?;
            let mut listener = TcpListener::from_std(socket);
            registries[0].register(&mut listener, token, Interest::READABLE)?;
            Ok(listener)
        });
        Ok(Self {
            sockets: sockets.collect::<io::Result<_>>()?,
            registries,
            is_open: false,
            retry_at: None,
        })
    }

    pub(super) fn open(&mut self, core: &mut BrokerLoop, settings: &Settings) {
        let listeners = settings.network.listeners.iter();
        let addresses: Vec<String> = listeners.map(|it| it.advertised.to_string()).collect();
        let (id, addresses) = (settings.node_id, addresses.join(", "));
        tracing::info!("broker {id} is ready on {addresses}");
        // Testcontainers waits for these words of Kafka's.
        tracing::info!("Transitioning from RECOVERY to RUNNING");
        self.is_open = true;
        self.accept(core, settings);
    }

    /// Whether a failed `accept` should be tried again. No event would say so.
    pub(super) fn is_retry_due(&self, now: Instant) -> bool {
        self.retry_at.is_some_and(|at| at <= now)
    }

    pub(super) fn accept(&mut self, core: &mut BrokerLoop, settings: &Settings) {
        if !self.is_open {
            return;
        }
        self.retry_at.take_if(|at| *at <= Instant::now());
        for listener in 0..self.sockets.len() {
            loop {
                match self.accept_one(listener, core, settings) {
                    Ok(()) => {}
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        self.retry_at.get_or_insert_with(|| {
                            tracing::warn!("cannot accept: {error}");
                            Instant::now() + RETRY_INTERVAL
                        });
                        break;
                    }
                }
            }
        }
    }

    fn accept_one(
        &self,
        listener: usize,
        core: &mut BrokerLoop,
        settings: &Settings,
    ) -> io::Result<()> {
        let (stream, address) = self.sockets[listener].accept()?;
        let (security, limit) = (
            &settings.network.listeners[listener].security,
            settings.max_request_bytes,
        );
        let access = core.replicas().image().access().clone();
        let security = &security.with_stored_users(Arc::new(move |mechanism, user| {
            access.scram_users().get(user)?.get(&mechanism).cloned()
        }));
        let socket = TcpSocket::accept(stream, security, limit, self.registries.clone())?;
        core.accept(Box::new(socket), address, listener);
        Ok(())
    }
}
