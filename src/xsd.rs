//! Validating XML against XML Schemas. Nothing else in rowgate knows the library.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use xsd_schema::validation::{ErrorOnlySink, SchemaValidator, ValidationFlags, drive_quick_xml};
use xsd_schema::{SchemaSet, SchemaSetBuilder};

use crate::setting::{Names, Spanned};
use crate::{Error, Result};

/// The library keeps every name that it has met, so it is started afresh after this much invalid XML.
const RENEW_AFTER_BYTES: usize = 64 << 20;

/// The library's validator is slow to make and cannot be shared, so it lives on a thread of its own.
pub struct Schema(mpsc::Sender<Request>);

/// A document, and where its first violation goes.
type Request = (String, mpsc::Sender<Option<String>>);

impl Schema {
    /// `base` is where relative paths start. Imports are read from files, and never fetched.
    pub fn load(base: &Path, names: &Spanned<Names>) -> Result<Self> {
        let files: Vec<_> = Names::located(names).map(|name| base.join(name.get_ref())).collect();
        let set = compile(&files).map_err(|why| Error::setting(names, format!("the schema cannot be used: {why}")))?;
        let (requests, received) = mpsc::channel();
        std::thread::spawn(move || answer(set, &files, &received));
        Ok(Self(requests))
    }

    /// The path and cause of the first violation.
    pub fn validate(&self, text: &str) -> Result<(), String> {
        self.begin(text).wait()
    }

    /// The same, for a caller that has more to do meanwhile.
    pub fn begin(&self, text: &str) -> Validation {
        let (reply, violation) = mpsc::channel();
        self.0.send((crate::xml::without_declaration(text).into(), reply)).ok();
        Validation(violation)
    }
}

pub struct Validation(mpsc::Receiver<Option<String>>);

impl Validation {
    pub fn wait(self) -> Result<(), String> {
        let violation = self.0.recv().unwrap_or_else(|_| Some(": the validator has failed on it".into()));
        violation.map_or(Ok(()), |why| Err(format!("the schema is violated{why}")))
    }
}

fn answer(mut set: SchemaSet, files: &[PathBuf], requests: &mpsc::Receiver<Request>) {
    loop {
        let (validator, mut refused) = (SchemaValidator::new(&set, ValidationFlags::empty()), 0);
        while refused < RENEW_AFTER_BYTES {
            let Ok((text, reply)) = requests.recv() else { return };
            let Ok(violation) = catch_unwind(AssertUnwindSafe(|| first_violation(&validator, &set, &text))) else {
                break;
            };
            refused += violation.as_ref().map_or(0, |_| text.len());
            reply.send(violation).ok();
        }
        drop(validator);
        set = compile(files).unwrap_or(set);
    }
}

fn compile(files: &[PathBuf]) -> Result<SchemaSet, String> {
    let mut builder = SchemaSetBuilder::new();
    for file in files {
        let blame = |why: String| format!("{}: {why}", file.display());
        let text = std::fs::read(file).map_err(|error| error.to_string()).and_then(|bytes| crate::xml::decode(&bytes));
        let place = std::path::absolute(file).map_err(|error| blame(error.to_string()))?;
        builder = builder
            .add_source(crate::xml::without_declaration(&text.map_err(blame)?), &place.to_string_lossy())
            .map_err(|error| blame(error.to_string()))?;
    }
    let compiled = builder.compile().map_err(|error| error.to_string())?;
    // The library would go on without a file that it cannot read.
    match compiled.directive_failures().iter().find(|failure| !failure.namespace_supplied()) {
        Some(failure) => Err(format!("{}: {}", failure.schema_location().unwrap_or("an import"), failure.error())),
        None => Ok(compiled.into_schema_set()),
    }
}

fn first_violation(validator: &SchemaValidator<'_>, set: &SchemaSet, text: &str) -> Option<String> {
    let mut errors = Vec::new();

    let driven = drive_quick_xml(text.as_bytes(), &mut validator.start_run(ErrorOnlySink { errors: &mut errors }), set);
    match errors.iter().find(|error| !is_wrapped_base64(&error.message)) {
        Some(error) => Some(format!(" at {}: {}", error.element_path().unwrap_or("/"), error.message)),
        None => driven.err().map(|error| format!(": {error}")),
    }
}

/// The library refuses base64 that is broken into lines, which XML Schema allows.
fn is_wrapped_base64(message: &str) -> bool {
    let value = message.strip_prefix("Invalid base64Binary value '").and_then(|rest| rest.rsplit_once("':"));
    value.is_some_and(|(value, _)| rowgate_adapters::Type::Bytes.parse(value).is_ok())
}
