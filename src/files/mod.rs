//! Data files, as people save them.

mod csv;
mod elements;
mod fixed;
mod lines;
mod spreadsheet;

use std::path::Path;

pub use csv::{CsvOptions, CsvReader, CsvStyle, Formulas, write_csv_row};
pub use elements::Elements;
pub use fixed::{FixedField, FixedReader, write_fixed_row};
pub use lines::Lines;
pub use spreadsheet::check_not_abbreviated;

/// Makes a file's name durable.
pub fn sync_folder_of(file: &Path) -> std::io::Result<()> {
    rowgate_adapters::transport::sync_folder(file.parent().unwrap_or(Path::new("")))
}
