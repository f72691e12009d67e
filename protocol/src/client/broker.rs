//! One blocking connection to one broker.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, MetadataRequest, MetadataResponse};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::error::check;
use super::{Error, Metadata, Options, topic_name};
use crate::guard::{self, Api};
use crate::security::{Connector, Session, Stream};

/// Kafka's own limit on a request. It also tells a broker from a TLS or HTTP server, whose first
/// bytes read as a larger size.
const REPLY_BYTES_MAX: usize = 100 << 20;

/// How a TLS server begins its answer to plain text.
const TLS_ALERT: [u8; 2] = [21, 3];

/// Lets a broker's own REQUEST_TIMED_OUT arrive before the client gives up on the connection.
const REPLY_GRACE: Duration = Duration::from_secs(1);

/// A connection to one broker. After any error but [`Error::Broker`], drop it and connect again.
#[derive(Debug)]
pub struct Client {
    stream: TcpStream,
    session: Option<Session>,
    logs_in: bool,
    address: String,
    client_id: String,
    timeout: Duration,
    versions: Vec<ApiVersion>,
    correlation_id: i32,
}

impl Client {
    /// Connects to `HOST:PORT`, and asks which versions the broker serves.
    pub fn connect(address: &str) -> Result<Self, Error> {
        Self::connect_with(address, &Options::default())
    }

    pub fn connect_with(address: &str, options: &Options) -> Result<Self, Error> {
        let mut client = Self {
            stream: dial(address, options.connect_timeout)?,
            session: None,
            logs_in: options.security.logs_in(),
            address: address.to_owned(),
            client_id: options.client_id.clone(),
            timeout: options.connect_timeout,
            versions: Vec::new(),
            correlation_id: 0,
        };
        (client.shake_hands(&options.security)).map_err(|cause| client.io_error(cause))?;
        // Every broker answers version 0, and later versions add nothing that we use.
        let reply = client.call_version(&ApiVersionsRequest::default(), 0)?;
        check(address, reply.error_code, None)?;
        client.versions = reply.api_keys;
        client.timeout = options.request_timeout.saturating_add(REPLY_GRACE);
        Ok(client)
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// The versions of an API that the broker advertises.
    pub fn advertised(&self, api_key: ApiKey) -> Option<RangeInclusive<i16>> {
        let api = self
            .versions
            .iter()
            .find(|api| api.api_key == api_key as i16)?;
        Some(api.min_version..=api.max_version)
    }

    /// The highest version of `R` that both ends know.
    pub fn version<R: Api>(&self) -> Result<i16, Error> {
        self.version_within::<R>(0..=i16::MAX)
    }

    /// The highest version of `R` that both ends know, among those `wanted`.
    pub(crate) fn version_within<R: Api>(&self, wanted: RangeInclusive<i16>) -> Result<i16, Error> {
        let common = self.advertised(R::api_key()).and_then(|theirs| {
            let lowest = R::VERSIONS.min.max(*theirs.start()).max(*wanted.start());
            let highest = R::VERSIONS.max.min(*theirs.end()).min(*wanted.end());
            (lowest <= highest).then_some(highest)
        });
        common.ok_or_else(|| Error::Unsupported {
            address: self.address.clone(),
            api_key: R::api_key(),
        })
    }

    /// Sends a request at the highest common version, and waits for its reply.
    ///
    /// Where the request's shape depends on the version, as with topic ids in Produce and Fetch
    /// from version 13, use [`call_within`](Self::call_within).
    pub fn call<R: Api>(&mut self, request: &R) -> Result<R::Response, Error> {
        self.call_version(request, self.version::<R>()?)
    }

    pub fn call_within<R: Api>(
        &mut self,
        request: &R,
        wanted: RangeInclusive<i16>,
    ) -> Result<R::Response, Error> {
        self.call_version(request, self.version_within::<R>(wanted)?)
    }

    /// Sends a request at exactly this version, advertised or not.
    pub fn call_version<R: Api>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, Error> {
        self.renew_login()?;
        let correlation_id = self.send(request, version)?;
        self.receive::<R>(correlation_id, version)
    }

    /// Sends a request without waiting, and returns its correlation id.
    pub fn send<R: Api>(&mut self, request: &R, version: i16) -> Result<i32, Error> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let frame = guard::encode_request(request, version, self.correlation_id, &self.client_id)?;
        self.send_bytes(&frame)?;
        Ok(self.correlation_id)
    }

    /// Waits for the next reply, which must answer the request with this correlation id.
    pub fn receive<R: Api>(
        &mut self,
        correlation_id: i32,
        version: i16,
    ) -> Result<R::Response, Error> {
        let frame = self.receive_frame()?;
        if !frame.starts_with(&correlation_id.to_be_bytes()) {
            return Err(self.not_kafka("its reply answers no request of ours".to_owned()));
        }
        match guard::decode_response::<R>(frame, version) {
            Ok((_, response)) => Ok(response),
            Err(cause) => Err(Error::Decode {
                address: self.address.clone(),
                api_key: R::api_key(),
                cause,
            }),
        }
    }

    /// Sends bytes as they are: a frame that the caller encoded, with its size.
    pub fn send_bytes(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let socket = Timed::new(&self.stream, self.timeout);
        let mut stream = Stream::new(self.session.as_mut(), socket);
        let sent = stream.write_all(bytes).and_then(|()| stream.flush());
        sent.map_err(|cause| self.io_error(cause))
    }

    /// Waits for the next frame, and returns it without its size.
    pub fn receive_frame(&mut self) -> Result<Bytes, Error> {
        let socket = Timed::new(&self.stream, self.timeout);
        let mut stream = Stream::new(self.session.as_mut(), socket);
        let mut size = [0; 4];
        if let Err(cause) = stream.read_exact(&mut size) {
            return Err(self.io_error(cause));
        }
        if size.starts_with(&TLS_ALERT) {
            return Err(self.not_kafka("it speaks TLS".to_owned()));
        }
        let size = u32::from_be_bytes(size) as usize;
        if size > REPLY_BYTES_MAX {
            return Err(self.not_kafka(format!("it announces a reply of {size} bytes")));
        }
        let mut frame = vec![0; size];
        stream
            .read_exact(&mut frame)
            .map_err(|cause| self.io_error(cause))?;
        Ok(frame.into())
    }

    /// The live brokers and these topics, as this broker knows them. Asking creates no topic, and
    /// one that it does not know is left out.
    pub fn metadata(&mut self, topics: &[&str]) -> Result<Metadata, Error> {
        let mut reply = self.request_metadata(Some(topics))?;
        reply.topics.retain(|topic| !topic.partitions.is_empty());
        Ok(Metadata::from_reply(reply))
    }

    /// `None` asks for every topic.
    pub(super) fn request_metadata(
        &mut self,
        topics: Option<&[&str]>,
    ) -> Result<MetadataResponse, Error> {
        let named = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|names| names.iter().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        // Before version 4, asking about a topic may create it.
        self.call_within(&request, 4..=i16::MAX)
    }

    /// Logs in again if the login is about to expire. No reply may be outstanding.
    pub(super) fn renew_login(&mut self) -> Result<(), Error> {
        let Some(mut renewal) = self.session.as_mut().and_then(|it| it.renewal.take()) else {
            return Ok(());
        };
        let mut out = Vec::new();
        while renewal.holds_requests(&mut out) {
            self.send_bytes(&std::mem::take(&mut out))?;
            let frame = self.receive_frame()?;
            let taken = renewal.takes_reply(&frame, &mut out);
            if !taken.map_err(|cause| self.io_error(cause.into()))? {
                return Err(self.not_kafka("its reply answers no request of ours".to_owned()));
            }
        }
        self.session.as_mut().expect("it was there").renewal = Some(renewal);
        Ok(())
    }

    /// False if the broker closed the connection while it was idle, as a restart does.
    pub(super) fn is_open(&self) -> bool {
        if self.session.as_ref().is_some_and(Session::has_tls) {
            // TLS says goodbye in a record, which a peek would take for a reply.
            let mut socket = [PollFd::new(&self.stream, PollFlags::RDHUP)];
            return poll(&mut socket, Some(&Timespec::default())) != Ok(1);
        }
        let peeked = recv(
            &self.stream,
            &mut [0; 1],
            RecvFlags::PEEK | RecvFlags::DONTWAIT,
        );
        matches!(peeked, Ok((1, _)) | Err(Errno::AGAIN | Errno::INTR))
    }

    fn shake_hands(&mut self, security: &Connector) -> io::Result<()> {
        let host = self.address.rsplit_once(':').map_or("", |(host, _)| host);
        self.session = security.session(host.trim_matches(['[', ']']))?;
        let mut socket = Timed::new(&self.stream, self.timeout);
        while let Some(session) = self.session.as_mut().filter(|it| !it.is_established()) {
            match session.establish(&mut socket) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Brokers close a connection with the wrong security, and do not say why.
    fn why_closed(&self) -> &'static str {
        // The first request is ApiVersions, which needs no login.
        let may_lack_login = !self.logs_in && self.correlation_id == 2;
        match &self.session {
            Some(session) if !session.is_established() => {
                "it closed the connection during the handshake; does security.protocol match it?"
            }
            _ if may_lack_login && self.advertised(ApiKey::SaslHandshake).is_some() => {
                "it closed the connection; does it want a SASL login?"
            }
            _ => "it closed the connection",
        }
    }

    fn not_kafka(&self, reason: String) -> Error {
        Error::NotKafka {
            address: self.address.clone(),
            reason,
        }
    }

    fn io_error(&self, cause: io::Error) -> Error {
        let address = self.address.clone();
        let cause = match cause.downcast() {
            Ok(cause) => return Error::Security { address, cause },
            Err(cause) => cause,
        };
        let cause = match cause.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => io::Error::new(
                ErrorKind::TimedOut,
                format!("it was silent for {:?}", self.timeout),
            ),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
                io::Error::new(cause.kind(), self.why_closed())
            }
            _ => cause,
        };
        Error::Io { address, cause }
    }
}

fn dial(address: &str, timeout: Duration) -> Result<TcpStream, Error> {
    let candidates = address.to_socket_addrs().map_err(|cause| Error::Address {
        address: address.to_owned(),
        cause,
    })?;
    let mut cause = io::Error::from(ErrorKind::AddrNotAvailable);
    for candidate in candidates {
        let stream = TcpStream::connect_timeout(&candidate, timeout);
        match stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream)) {
            Ok(stream) => return Ok(stream),
            Err(error) => cause = error,
        }
    }
    Err(Error::Connect {
        address: address.to_owned(),
        cause,
    })
}

/// A stream with one time limit for all its calls, which a trickle of bytes cannot extend.
struct Timed<'a> {
    stream: &'a TcpStream,
    started: Instant,
    timeout: Duration,
}

impl<'a> Timed<'a> {
    fn new(stream: &'a TcpStream, timeout: Duration) -> Self {
        Self {
            stream,
            started: Instant::now(),
            timeout,
        }
    }

    fn time_left(&self) -> io::Result<Duration> {
        let left = self.timeout.saturating_sub(self.started.elapsed());
        if left.is_zero() {
            Err(ErrorKind::TimedOut.into())
        } else {
            Ok(left)
        }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(Some(self.time_left()?))?;
        self.stream.read(buffer)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(Some(self.time_left()?))?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    /// The error from connecting to a server that reads a request, says `answer` and then waits.
    fn error_against(answer: &'static [u8]) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let server = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            stream.write_all(answer).unwrap();
            let _ = io::copy(&mut stream, &mut io::sink());
        });
        let connect_timeout = Duration::from_millis(if answer.is_empty() { 200 } else { 30_000 });
        let options = Options {
            connect_timeout,
            ..Options::default()
        };
        let error = Client::connect_with(&address, &options).unwrap_err();
        server.join().unwrap();
        error.to_string()
    }

    #[test]
    fn a_server_that_is_no_broker_gives_a_clear_error() {
        for (answer, expected) in [
            (
                &b"HTTP/1.1 400 Bad Request\r\n\r\n"[..],
                "does not answer in Kafka's protocol",
            ),
            (b"\0\0\0\x04\0\0\0\x07", "answers no request of ours"),
            (
                b"\0\0\0\x0a\0\0\0\x01\0\0\x7f\xff\xff\xff",
                "at byte 6: the message ends too early",
            ),
            (b"", "silent for 200ms"),
        ] {
            let error = error_against(answer);
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn an_address_needs_a_port() {
        assert!(matches!(
            Client::connect("127.0.0.1"),
            Err(Error::Address { .. })
        ));
    }
}
