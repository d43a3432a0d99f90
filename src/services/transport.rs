//! Services that send each record's payload as it is, in the encoding that it declares.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use rowgate_adapters::transport::{Directory, Outgoing, Sender, Soap};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::runtime::Handle;

use crate::brokers::Broker;
use crate::engine::{External, Failure, Service};
use crate::error::{Error, Result};
use crate::record::{Record, abridge};
use crate::setting::Located;
use crate::{template, xml};

/// Leaves room, in a name of 255 bytes, for the id that a collision adds.
const LONGEST_VALUE: usize = 100;

/// A file for each message, which appears whole and durable.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DirectorySettings {
    /// Created if it is missing.
    path: Located,
    /// Such as `"order-{order_no}.xml"`, with fields of the message, `{rowgate_id}`, `{rowgate_key}` or `{rowgate_seq}`.
    /// If a file has the name already, the id is added. Left out, the id and an extension that suits the content.
    file_name: Option<Located>,
}

impl DirectorySettings {
    /// `base` is where a relative path starts.
    pub fn build(&self, base: &Path) -> Result<Service> {
        if let Some(name) = self
            .file_name
            .as_ref()
            .filter(|name| name.get_ref().contains(['/', '\\']) || name.get_ref().starts_with('.'))
        {
            return Err(Error::setting(name, "a file's name can have no slash, and no dot first"));
        }
        template::check_no_placeholder(&self.path, "path", self.path.get_ref())?;
        let opened = Directory::open(base.join(self.path.get_ref()));
        let directory =
            opened.map_err(|error| Error::setting(&self.path, format!("cannot create `{}`: {error}", self.path)))?;
        Transport::new(Box::new(directory)).named(self.file_name.as_ref(), template::in_file_name)
    }
}

pub fn to_broker(broker: &dyn Broker, base: &Path) -> Result<Service> {
    let (sender, name) = broker.sender(base)?;
    // A dot parts the words of a subject or a routing key, and data must stay one word.
    Transport::new(sender).named(name, |value| {
        if value.is_empty() { "_".into() } else { template::in_file_name(value).replace('.', "%2E") }
    })
}

/// Makes a value safe as a part of a name.
type Escape = fn(&str) -> String;

pub(super) struct Transport {
    sender: Box<dyn Sender>,
    name: Option<(String, Escape)>,
    pub soap: Option<Soap>,
    pub reactor: Option<Handle>,
}

impl Transport {
    pub fn new(sender: Box<dyn Sender>) -> Self {
        Self { sender, name: None, soap: None, reactor: None }
    }

    fn named(self, name: Option<&Located>, escape: Escape) -> Result<Service> {
        name.iter()
            .try_for_each(|name| template::names(name.get_ref()).map(drop).map_err(|why| Error::setting(name, why)))?;
        Ok(Service::External(Arc::new(Self { name: name.map(|name| (name.to_string(), escape)), ..self })))
    }

    fn message(&self, record: &Record) -> Result<Outgoing, Failure> {
        let body = match &self.soap {
            None => xml::encode(&record.payload).map_or_else(|| record.payload.clone(), Into::into),
            Some(soap) => {
                let text = str::from_utf8(&record.payload).ok().filter(|text| text.trim_start().starts_with('<'));
                soap.envelope(xml::without_declaration(
                    text.ok_or(Failure::Rejected("SOAP can carry only XML".into()))?,
                ))
                .into()
            }
        };
        let name = self
            .name
            .as_ref()
            .map(|(template, escape)| name_of(record, template, *escape))
            .transpose()
            .map_err(Failure::Rejected)?;
        Ok(Outgoing {
            id: record.delivery_id(),
            key: record.key.as_deref().map(|key| abridge(key, 400)),
            name,
            body,
            header: record.header.clone(),
        })
    }
}

fn name_of(record: &Record, template: &str, escape: Escape) -> Result<String, String> {
    let value = |name: &str| {
        let text = escape(&match name {
            "rowgate_id" => record.delivery_id(),
            "rowgate_seq" => record.id.seq.to_string(),
            "rowgate_key" => record.key.as_deref().unwrap_or_default().into(),
            field => record.field(field).map_err(|failure| failure.to_string())?.into_text().unwrap_or_default(),
        });
        Ok(text[..text.floor_char_boundary(LONGEST_VALUE)].into())
    };
    template::fill(template, value)
}

#[async_trait]
impl External for Transport {
    fn batch_size(&self) -> usize {
        self.sender.batch_size()
    }

    fn reactor(&self) -> Option<&Handle> {
        self.reactor.as_ref()
    }

    async fn call(&self, records: &[&Record]) -> Vec<Result<(), Failure>> {
        let (mut messages, mut outcomes) = (Vec::with_capacity(records.len()), Vec::with_capacity(records.len()));
        outcomes.extend(records.iter().map(|record| self.message(record).map(|message| messages.push(message))));
        let sent = self.sender.send(messages).await;
        outcomes.iter_mut().filter(|outcome| outcome.is_ok()).zip(sent).for_each(|(outcome, sent)| *outcome = sent);
        outcomes
    }
}
