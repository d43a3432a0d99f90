//! The settings of each broker, which serve a route's `from` and a service alike.

use std::collections::BTreeMap;
use std::path::Path;

use rowgate_adapters::transport::{Access, Amqp, Nats, Queue, Sender, Tls};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::setting::{Located, Period, Secret, Spanned};
use crate::template::check_no_placeholder;

/// PEM files.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsSettings {
    /// The authority that has signed the server's certificate. Left out, those that the machine trusts.
    ca: Option<Located>,
    /// Our own certificate chain, for mutual TLS.
    certificate: Option<Located>,
    /// Its key.
    private_key: Option<Located>,
}

/// A user and a password.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LoginSettings {
    /// The user's name.
    pub user: String,
    /// Best given as `${NAME}` or `${file:PATH}`.
    pub password: Secret,
}

/// RabbitMQ.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AmqpSettings {
    /// `amqps://host/vhost`, or `amqp://` without TLS.
    url: Spanned<Secret>,
    /// The queue to take from, or to send straight to.
    queue: Option<String>,
    /// For a service: the exchange to send to.
    exchange: Option<String>,
    /// For an exchange. `{name}` is a field of the message.
    routing_key: Option<Located>,
    /// Makes `queue`, as a durable one, if it is missing.
    #[serde(default)]
    declare: bool,
    /// A user and a password.
    login: Option<LoginSettings>,
    /// An authority to trust, and a certificate for mutual TLS.
    tls: Option<TlsSettings>,
    /// The longest wait for a connection or a confirmation. Default 30s.
    timeout: Option<Period>,
}

/// NATS JetStream.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NatsSettings {
    /// `tls://host:4222`, or `nats://` without TLS; or several, with commas.
    url: Spanned<Secret>,
    /// The subject to send to, in which `{name}` is a field of the message. For a source, the only ones to take.
    subject: Option<Located>,
    /// The stream to take from.
    stream: Option<String>,
    /// For a source: the durable consumer, which is made if it is missing. Default `rowgate-` and the route's id.
    consumer: Option<String>,
    /// Makes `stream`, for `subject`, if it is missing.
    #[serde(default)]
    declare: bool,
    /// A `.creds` file.
    credentials: Option<Located>,
    /// A user and a password.
    login: Option<LoginSettings>,
    /// An authority to trust, and a certificate for mutual TLS.
    tls: Option<TlsSettings>,
    /// The longest wait for a connection or a confirmation. Default 30s.
    timeout: Option<Period>,
}

/// Kafka, in a build with the feature `kafka`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(feature = "kafka"), allow(dead_code, reason = "they are read, to say what the build lacks"))]
pub struct KafkaSettings {
    /// `host:9092`, or several with commas. TLS is on unless all are this machine.
    brokers: Spanned<Secret>,
    /// The topic to take from, or to send to.
    topic: String,
    /// For a source: the consumer group. Default `rowgate-` and the route's id.
    consumer_group: Option<String>,
    /// For SASL PLAIN, unless `properties` has another `sasl.mechanism`.
    login: Option<LoginSettings>,
    /// An authority to trust, and a certificate for mutual TLS.
    tls: Option<TlsSettings>,
    /// Those of librdkafka.
    #[serde(default)]
    properties: BTreeMap<String, Secret>,
    /// The longest wait for a connection or a confirmation. Default 30s.
    timeout: Option<Period>,
}

/// A broker's settings, as either end of a route.
pub trait Broker {
    /// With the template of each message's routing key or subject, if that varies.
    fn sender(&self, base: &Path) -> Result<(Box<dyn Sender>, Option<&Located>)>;

    /// With what tells it from other queues, which may hold a secret.
    fn queue(&self, cc_id: &str, base: &Path) -> Result<(Box<dyn Queue>, String)>;
}

impl TlsSettings {
    pub fn files(settings: &Option<Self>, base: &Path) -> Result<Tls> {
        let readable = |name: &Located| {
            let path = base.join(name.get_ref());
            Tls::read(&path).map(|_| path).map_err(|why| Error::setting(name, why))
        };
        let Self { ca, certificate, private_key } = &settings.clone().unwrap_or_default();
        let identity = match (certificate, private_key) {
            (Some(certificate), Some(key)) => Some((readable(certificate)?, readable(key)?)),
            (Some(alone), None) | (None, Some(alone)) => {
                return Err(Error::setting(alone, "`certificate` and `private_key` go together"));
            }
            (None, None) => None,
        };
        Ok(Tls { ca: ca.as_ref().map(readable).transpose()?, identity })
    }
}

fn access(
    url: &Spanned<Secret>,
    login: &Option<LoginSettings>,
    tls: &Option<TlsSettings>,
    timeout: Option<Period>,
    base: &Path,
) -> Result<Access> {
    Ok(Access {
        url: url.get_ref().expose().into(),
        login: login.as_ref().map(|login| (login.user.clone(), login.password.expose().into())),
        tls: TlsSettings::files(tls, base)?,
        timeout: timeout.unwrap_or(Period::seconds(30)).0,
    })
}

impl AmqpSettings {
    fn open(&self, base: &Path) -> Result<Amqp> {
        let [exchange, queue] = [&self.exchange, &self.queue].map(|name| name.as_deref().unwrap_or_default());
        check_no_placeholder(&self.url, "exchange", exchange)?;
        check_no_placeholder(&self.url, "queue", queue)?;
        Amqp::new(access(&self.url, &self.login, &self.tls, self.timeout, base)?, exchange, queue, self.declare)
            .map_err(|why| Error::setting(&self.url, why))
    }

    fn is_just_a_queue(&self) -> bool {
        self.queue.is_some() && self.exchange.is_none() && self.routing_key.is_none()
    }
}

impl Broker for AmqpSettings {
    fn sender(&self, base: &Path) -> Result<(Box<dyn Sender>, Option<&Located>)> {
        if !self.is_just_a_queue() && (self.exchange.is_none() || self.queue.is_some() || self.declare) {
            return Err(Error::setting(
                &self.url,
                "the service needs either `queue`, or `exchange` with any `routing_key`",
            ));
        }
        Ok((Box::new(self.open(base)?), self.routing_key.as_ref()))
    }

    fn queue(&self, _: &str, base: &Path) -> Result<(Box<dyn Queue>, String)> {
        if !self.is_just_a_queue() {
            return Err(Error::setting(
                &self.url,
                "the source needs `queue`, and takes no `exchange` or `routing_key`",
            ));
        }
        Ok((Box::new(self.open(base)?), format!("{} {:?}", self.url.get_ref().expose(), self.queue)))
    }
}

impl NatsSettings {
    fn open(&self, base: &Path) -> Result<Nats> {
        let subject = self.subject.as_ref().map_or("", |subject| subject.get_ref());
        if self.declare && (self.stream.is_none() || subject.is_empty() || subject.contains('{')) {
            return Err(Error::setting(
                &self.url,
                "`declare` needs a `stream`, and a `subject` that is always the same",
            ));
        }
        let mut nats = Nats::new(access(&self.url, &self.login, &self.tls, self.timeout, base)?, subject)
            .map_err(|why| Error::setting(&self.url, why))?;
        (nats.stream, nats.declare) = (self.stream.clone().unwrap_or_default(), self.declare);
        nats.credentials = self.credentials.as_ref().map(|path| base.join(path.get_ref()));
        Ok(nats)
    }
}

impl Broker for NatsSettings {
    fn sender(&self, base: &Path) -> Result<(Box<dyn Sender>, Option<&Located>)> {
        match &self.subject {
            Some(subject) if self.consumer.is_none() && !subject.get_ref().contains(['*', '>', ' ']) => {
                Ok((Box::new(self.open(base)?), Some(subject)))
            }
            _ => Err(Error::setting(
                &self.url,
                "the service needs a `subject` without wildcards, and takes no `consumer`",
            )),
        }
    }

    fn queue(&self, cc_id: &str, base: &Path) -> Result<(Box<dyn Queue>, String)> {
        let mut nats = self
            .stream
            .as_ref()
            .map_or(Err(Error::setting(&self.url, "the source needs a `stream`")), |_| self.open(base))?;
        if let Some(subject) = &self.subject {
            check_no_placeholder(subject, "subject", subject.get_ref())?;
        }
        nats.consumer = self.consumer.clone().unwrap_or(format!("rowgate-{cc_id}"));
        let place = format!("{} {} {}", self.url.get_ref().expose(), nats.stream, nats.consumer);
        Ok((Box::new(nats), place))
    }
}

#[cfg(feature = "kafka")]
impl KafkaSettings {
    fn open(&self, base: &Path) -> Result<rowgate_adapters::transport::Kafka> {
        check_no_placeholder(&self.brokers, "topic", &self.topic)?;
        let properties = self.properties.iter().map(|(name, value)| (name.clone(), value.expose().into())).collect();
        let access = access(&self.brokers, &self.login, &self.tls, self.timeout, base)?;
        rowgate_adapters::transport::Kafka::new(access, &self.topic, properties)
            .map_err(|why| Error::setting(&self.brokers, why))
    }
}

#[cfg(feature = "kafka")]
impl Broker for KafkaSettings {
    fn sender(&self, base: &Path) -> Result<(Box<dyn Sender>, Option<&Located>)> {
        if self.consumer_group.is_some() {
            return Err(Error::setting(&self.brokers, "`consumer_group` has no effect on a service"));
        }
        Ok((Box::new(self.open(base)?), None))
    }

    fn queue(&self, cc_id: &str, base: &Path) -> Result<(Box<dyn Queue>, String)> {
        let mut kafka = self.open(base)?;
        kafka.group = self.consumer_group.clone().unwrap_or(format!("rowgate-{cc_id}"));
        let place = format!("{} {} {}", self.brokers.get_ref().expose(), self.topic, kafka.group);
        Ok((Box::new(kafka), place))
    }
}

#[cfg(not(feature = "kafka"))]
impl Broker for KafkaSettings {
    fn sender(&self, _: &Path) -> Result<(Box<dyn Sender>, Option<&Located>)> {
        Err(Error::setting(&self.brokers, "this build lacks Kafka; build with `--features kafka`"))
    }

    fn queue(&self, _: &str, base: &Path) -> Result<(Box<dyn Queue>, String)> {
        self.sender(base).map(|_| unreachable!("it always fails"))
    }
}
