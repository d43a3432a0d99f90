//! The `[routes.NAME]` tables.

use schemars::JsonSchema;
use serde::Deserialize;

use super::center_cut::numbers;
use crate::engine::Rules;
use crate::setting::Names;
use crate::setting::{Located, Period, Spanned};
use crate::sources::SourceSettings;
use crate::store::{Supersede, Tuning};
use crate::{Error, Result};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteSettings {
    /// The source of its records.
    pub from: SourceSettings,
    /// The service, or several: each then has its own records, order and retries.
    pub to: Spanned<Names>,
    /// The route's CC_ID, if not its name.
    pub id: Option<Located>,
    /// The root's column, or a file's field, that fills AMT.
    pub amount: Option<Located>,
    /// The most calls in flight. Default 16, or 1 for a polled source without a `key`.
    pub concurrency: Option<Spanned<i64>>,
    /// Records in a chunk. Default 500.
    pub chunk_size: Option<Spanned<i64>>,
    /// How often a rejected record is tried again. Default 0.
    pub retries: Option<Spanned<i64>>,
    /// The longest wait between two attempts. Default 10s.
    pub max_backoff: Option<Period>,
    /// Which newer records take the place of a failed one.
    #[serde(default)]
    pub supersede: Supersede,
}

impl RouteSettings {
    /// It must fit PO_CC_MAIN, and it goes into file names and headers.
    pub fn cc_id<'a>(&'a self, name: &'a Located) -> Result<&'a Located> {
        let id = self.id.as_ref().unwrap_or(name);
        let plain = id.get_ref().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if plain && (1..=20).contains(&id.get_ref().len()) {
            return Ok(id);
        }
        Err(Error::setting(
            id,
            format!("`{id}` cannot be a CC_ID; set `id` to at most 20 ASCII letters, digits, `_` or `-`"),
        ))
    }

    pub fn tuning(&self, service: &Located) -> Result<Tuning> {
        Ok(Tuning {
            service: Some(service.to_string()),
            ..numbers(&self.concurrency, &self.chunk_size, &self.retries)?
        })
    }

    pub fn is_polled_without_key(&self) -> bool {
        matches!(&self.from, SourceSettings::Procedure(from) | SourceSettings::Query(from) if from.key.is_none())
    }

    pub fn has_cursor(&self) -> bool {
        matches!(&self.from, SourceSettings::Procedure(from) | SourceSettings::Query(from) if from.has_cursor())
    }

    pub fn rules(&self) -> Rules {
        Rules {
            supersede: self.supersede,
            max_backoff: self.max_backoff.unwrap_or(Period::seconds(10)).0,
            ..Rules::default()
        }
    }
}
