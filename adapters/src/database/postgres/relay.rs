//! A connection that sqlx makes through this process, for the two things that it cannot be told to do.
//!
//! sqlx always trusts the machine's roots in addition to `sslrootcert`, and always overrides
//! `TimeZone` and `DateStyle` in its startup message. The relay opens the server connection and
//! sends the startup message itself, and then copies bytes between the server and sqlx.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use rustls::pki_types::ServerName;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::tls::TlsSettings;

const PROTOCOL_VERSION: u32 = 3 << 16;
/// The length of the message, and its request code.
const SSL_REQUEST: [u32; 2] = [8, 80_877_103];
/// The server has the same limit.
const MAX_STARTUP_BYTES: usize = 10_000;
const BUFFER_BYTES: usize = 64 * 1024;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A server, and how to log in to it.
pub(super) struct Server {
    pub options: PgConnectOptions,
    /// `hostaddr`, which replaces the name lookup of the host.
    pub address: Option<IpAddr>,
    pub tls: TlsSettings,
}

/// Carries one connection. Dropping it closes that connection.
pub(super) struct Relay {
    /// What sqlx connects with.
    pub options: PgConnectOptions,
    /// That of its TCP connection to the server.
    pub local_port: Option<u16>,
    task: AbortOnDropHandle<io::Result<()>>,
}

impl Relay {
    pub async fn open(server: &Server) -> io::Result<Self> {
        let (mut upstream, local_port) = server.connect().await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        // Any local process can reach the port, so sqlx identifies itself with a random token.
        let token = uuid::Uuid::new_v4().to_string();
        let options = server.build_local_options(listener.local_addr()?.port(), &token);
        let startup_message = server.build_startup_message();
        let task = tokio::spawn(async move {
            let mut client = accept_client(listener, &token).await?;
            upstream.write_all(&startup_message).await?;
            upstream.flush().await?;
            tokio::io::copy_bidirectional_with_sizes(&mut client, &mut upstream, BUFFER_BYTES, BUFFER_BYTES).await?;
            Ok(())
        });
        Ok(Self { options, local_port, task: AbortOnDropHandle::new(task) })
    }

    /// Waits until the server has closed its end. The session then counts toward no connection limit.
    pub async fn wait_until_closed(self) {
        self.task.await.ok();
    }
}

async fn accept_client(listener: TcpListener, token: &str) -> io::Result<TcpStream> {
    loop {
        let (mut client, _) = listener.accept().await?;
        let Ok(message) = read_startup_message(&mut client).await else { continue };
        if message.split(|byte| *byte == 0).any(|value| value == token.as_bytes()) {
            client.set_nodelay(true)?;
            return Ok(client);
        }
    }
}

async fn read_startup_message(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let length = client.read_u32().await? as usize;
    let mut message = vec![0; length.clamp(size_of::<u32>(), MAX_STARTUP_BYTES) - size_of::<u32>()];
    client.read_exact(&mut message).await?;
    Ok(message)
}

impl Server {
    /// The directory of the server's Unix socket, if it is reached through one.
    pub fn get_socket_directory(&self) -> Option<&std::path::Path> {
        let host = self.options.get_host();
        let configured = self.options.get_socket().map(|path| path.as_path());
        configured.or_else(|| host.starts_with('/').then(|| host.as_ref()))
    }

    /// Returns the stream, and its local port if it has one.
    async fn connect(&self) -> io::Result<(Box<dyn Stream>, Option<u16>)> {
        let port = self.options.get_port();
        #[cfg(unix)]
        if let Some(directory) = self.get_socket_directory() {
            let stream = tokio::net::UnixStream::connect(directory.join(format!(".s.PGSQL.{port}"))).await?;
            return Ok((Box::new(stream), None));
        }
        let host = self.options.get_host().trim_matches(['[', ']']);
        let stream = match self.address {
            Some(address) => TcpStream::connect((address, port)).await?,
            None => TcpStream::connect((host, port)).await?,
        };
        stream.set_nodelay(true)?;
        let local_port = stream.local_addr()?.port();
        Ok((self.start_tls(stream, host).await?, Some(local_port)))
    }

    async fn start_tls(&self, mut stream: TcpStream, host: &str) -> io::Result<Box<dyn Stream>> {
        if !self.tls.is_enabled() {
            return Ok(Box::new(stream));
        }
        stream.write_all(SSL_REQUEST.map(u32::to_be_bytes).as_flattened()).await?;
        match (stream.read_u8().await?, self.tls.mode) {
            (b'S', _) => {
                let config = self.tls.build_client_config().map_err(io::Error::other)?;
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                Ok(Box::new(tokio_rustls::TlsConnector::from(std::sync::Arc::new(config)).connect(name, stream).await?))
            }
            (b'N', PgSslMode::Prefer) => Ok(Box::new(stream)),
            (b'N', _) => Err(io::Error::other("the server does not support TLS")),
            _ => Err(io::Error::other("the server refused the connection")),
        }
    }

    fn build_local_options(&self, port: u16, token: &str) -> PgConnectOptions {
        let options = PgConnectOptions::new_without_pgpass()
            .host("127.0.0.1")
            .hostaddr(Ipv4Addr::LOCALHOST)
            .port(port)
            .ssl_mode(PgSslMode::Disable)
            .username(self.options.get_username())
            .application_name(token)
            .disable_statement_logging()
            .statement_cache_capacity(super::STATEMENT_CACHE_CAPACITY);
        // sqlx has no getter for the password, which may have come from a password file.
        match self.options.to_url_lossy().password() {
            Some(encoded) => options.password(&percent_encoding::percent_decode_str(encoded).decode_utf8_lossy()),
            None => options,
        }
    }

    fn build_startup_message(&self) -> Vec<u8> {
        let parameters = [
            ("user", Some(self.options.get_username())),
            ("database", self.options.get_database()),
            ("application_name", self.options.get_application_name()),
            ("options", self.options.get_options()),
            ("client_encoding", Some("UTF8")),
            ("extra_float_digits", Some("2")),
        ];
        let mut body = PROTOCOL_VERSION.to_be_bytes().to_vec();
        for (name, value) in parameters {
            if let Some(value) = value {
                body.extend(format!("{name}\0{value}\0").bytes());
            }
        }
        body.push(0);
        let length = (size_of::<u32>() + body.len()) as u32;
        [&length.to_be_bytes()[..], &body].concat()
    }
}
