//! The id under which the ledger knows a family of trigger rows.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// No Rowkey has this control character.
const SEPARATOR: char = '\u{1F}';

/// The root's Rowkey, and a hash of its table and key, since an ERP may reuse a Rowkey for another order.
///
/// Records of store format 1, and those of a directory source, have no hash.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct FamilyId<'a> {
    pub rowkey: &'a str,
    key_hash: Option<&'a str>,
}

impl<'a> FamilyId<'a> {
    pub fn format(rowkey: &str, table: &str, key: &str) -> String {
        let table = table.trim().rsplit('.').next().unwrap_or_default().to_lowercase();
        let hash = xxh3_64_with_seed(key.trim().as_bytes(), xxh3_64(table.as_bytes()));
        format!("{rowkey}{SEPARATOR}{hash:016x}")
    }

    pub fn parse(text: &'a str) -> Self {
        match text.split_once(SEPARATOR) {
            Some((rowkey, hash)) => Self { rowkey, key_hash: Some(hash) },
            None => Self { rowkey: text, key_hash: None },
        }
    }

    pub fn has_key_hash(self) -> bool {
        self.key_hash.is_some()
    }

    /// An id without a hash matches any family with its Rowkey.
    pub fn matches(self, other: FamilyId<'_>) -> bool {
        self.rowkey == other.rowkey && self.key_hash.zip(other.key_hash).is_none_or(|(own, other)| own == other)
    }
}
