//! A short session before the real ones, which changes nothing: it reads the locale, and looks for a pooler.

use sqlx::{ConnectOptions, Connection, PgConnection, Row};

use super::errors;
use super::locale::Locale;
use super::relay::{Relay, Server};
use crate::{Error, ErrorKind, Result};

const POOLER_REFUSAL: &str = "the URL leads to a pooler in transaction mode, such as PgBouncer, where rowgate's session \
    settings and locks would reach other clients; connect to the server itself, or to a pool in session mode";

struct ProbeSession {
    connection: PgConnection,
    relay: Relay,
}

pub(super) async fn probe_server(server: &Server, checks_for_pooler: bool) -> Result<Locale> {
    let probing = async {
        let mut session = ProbeSession::open(server).await?;
        let locale = Locale::query(&mut session.connection).await?;
        let is_pooled = checks_for_pooler && !session.is_direct().await? && session.shares_backend(server).await?;
        session.close().await?;
        Ok((locale, is_pooled))
    };
    match probing.await.map_err(errors::at_login)? {
        (_, true) => Err(Error::new(ErrorKind::Unavailable, POOLER_REFUSAL)),
        (locale, false) => Ok(locale),
    }
}

impl ProbeSession {
    async fn open(server: &Server) -> sqlx::Result<Self> {
        let relay = Relay::open(server).await?;
        Ok(Self { connection: relay.options.connect().await?, relay })
    }

    /// Whether the server sees our own socket. A tunnel or address translation hides it too.
    async fn is_direct(&mut self) -> sqlx::Result<bool> {
        let client_port = self.query_number("SELECT inet_client_port()").await?;
        Ok(client_port.is_some() && client_port == self.relay.local_port.map(i32::from))
    }

    /// Whether this session moves between server processes, or shares one with a second session.
    async fn shares_backend(&mut self, server: &Server) -> sqlx::Result<bool> {
        const BACKEND: &str = "SELECT pg_backend_pid()";
        let own_backend = self.query_number(BACKEND).await?;
        // A pooler would have taken a second client, so a refusal is the server's own.
        let Ok(mut other) = Self::open(server).await else { return Ok(false) };
        let other_backends = [other.query_number(BACKEND).await?, other.query_number(BACKEND).await?];
        let has_moved = self.query_number(BACKEND).await? != own_backend || other_backends[0] != other_backends[1];
        other.close().await?;
        Ok(has_moved || other_backends.contains(&own_backend))
    }

    async fn query_number(&mut self, query: &'static str) -> sqlx::Result<Option<i32>> {
        sqlx::raw_sql(query).fetch_one(&mut self.connection).await?.try_get(0)
    }

    async fn close(self) -> sqlx::Result<()> {
        self.connection.close().await?;
        self.relay.wait_until_closed().await;
        Ok(())
    }
}
