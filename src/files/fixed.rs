//! Records whose fields have fixed widths in bytes, with or without line ends.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use rowgate_adapters::{Row, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use super::spreadsheet::TotalsDetector;
use crate::encoding::Encoding;
use crate::error::{Error, Result};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FixedField {
    /// The item's field.
    pub name: String,
    /// In bytes of the file's encoding.
    pub width: std::num::NonZeroU16,
    /// Where the value stands when it is shorter.
    #[serde(default)]
    pub align: Align,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Align {
    #[default]
    Left,
    Right,
    /// To the right, after zeros. For numbers.
    Zeros,
}

pub struct FixedReader<R = BufReader<File>> {
    input: R,
    fields: Vec<FixedField>,
    encoding: Encoding,
    has_line_ends: bool,
    /// That of the record given out last, from 1.
    pub line: u64,
    pub allows_totals: bool,
    totals: TotalsDetector,
}

impl FixedReader {
    pub fn open(path: &Path, fields: &[FixedField], encoding: Encoding, has_line_ends: bool) -> Result<Self> {
        let opened = File::open(path).and_then(|file| Self::new(BufReader::new(file), fields, encoding, has_line_ends));
        opened.map_err(|error| Error::other(format!("cannot read {}: {error}", path.display())))
    }
}

impl<R: BufRead> FixedReader<R> {
    fn new(mut input: R, fields: &[FixedField], encoding: Encoding, has_line_ends: bool) -> std::io::Result<Self> {
        let (encoding, mark) = encoding_rs::Encoding::for_bom(input.fill_buf()?).unwrap_or((encoding.0, 0));
        if !encoding.is_ascii_compatible() {
            return Err(std::io::Error::other(format!("widths in bytes cannot be counted in {}", encoding.name())));
        }
        input.consume(mark);
        Ok(Self {
            input,
            fields: fields.into(),
            encoding: Encoding(encoding),
            has_line_ends,
            line: 0,
            allows_totals: false,
            totals: TotalsDetector::default(),
        })
    }

    /// The next record that is not blank. The inner error is a bad one, after which reading can go on.
    pub fn next(&mut self) -> std::io::Result<Option<Result<Row, String>>> {
        let width: usize = self.fields.iter().map(|field| usize::from(field.width.get())).sum();
        loop {
            let mut record = Vec::with_capacity(width + 2);
            if self.has_line_ends {
                if (&mut self.input).take(width as u64 + 2).read_until(b'\n', &mut record)? > 0
                    && !record.ends_with(b"\n")
                {
                    // Without line ends the whole file would be one bad line, and could be skipped as that.
                    if self.input.skip_until(b'\n')? >= width && self.input.fill_buf()?.is_empty() {
                        return Err(std::io::Error::other("the line does not end in LF or CRLF; see `line_ends`"));
                    }
                }
            } else {
                (&mut self.input).take(width as u64).read_to_end(&mut record)?;
            }
            if record.is_empty() {
                return Ok(None);
            }
            self.line += 1;
            // Old systems end a file with Ctrl-Z.
            if self.input.fill_buf()?.is_empty() {
                while record.pop_if(|last| *last == 0x1A).is_some() {}
            }
            let bare = record.strip_suffix(b"\n").unwrap_or(&record);
            let bare = bare.strip_suffix(b"\r").unwrap_or(bare);
            match bare.len() {
                _ if bare.iter().all(|byte| b" \r\n\x1A".contains(byte)) => {}
                _ if !self.has_line_ends
                    && record.len() == width
                    && record.iter().any(|byte| b"\r\n".contains(byte)) =>
                {
                    return Err(std::io::Error::other("the file has line ends; see `line_ends`"));
                }
                length if length == width => {
                    return Ok(Some(match self.cut(bare) {
                        Ok(row) if !self.allows_totals => self.totals.check_row(&row).map(|()| row),
                        result => result,
                    }));
                }
                length if length < width => {
                    return Ok(Some(Err(format!(
                        "the record has {length} bytes, not {width}; check the widths and `encoding`"
                    ))));
                }
                _ => {
                    return Ok(Some(Err(format!(
                        "the record has more than {width} bytes; check the widths and `encoding`"
                    ))));
                }
            }
        }
    }

    fn cut(&self, mut record: &[u8]) -> Result<Row, String> {
        let value = |field: &FixedField| {
            let bytes = record.split_off(..usize::from(field.width.get())).unwrap_or_default();
            let text = self.encoding.0.decode_without_bom_handling_and_without_replacement(bytes).ok_or_else(|| {
                format!("field `{}` is not {}; check `encoding` and the widths", field.name, self.encoding.0.name())
            })?;
            let text = if field.align == Align::Left { text.trim_end_matches(' ') } else { text.trim_matches(' ') };
            Ok(match field.align {
                _ if text.is_empty() => Value::Null,
                // An exponent stays as text, so that the writer can refuse it.
                Align::Zeros if !text.contains("E+") => {
                    Value::from(text).decimal().map_or(text.into(), |number| Value::from(&number))
                }
                _ => text.into(),
            })
        };
        self.fields.iter().map(value).collect()
    }
}

/// Nothing is cut: a value that is too wide is an error.
pub fn write_fixed_row(
    line: &mut String,
    fields: &[FixedField],
    values: &[Value],
    encoding: Encoding,
) -> Result<(), String> {
    for (FixedField { name, width, align }, value) in fields.iter().zip(values) {
        let (text, blame) = (value.text().unwrap_or_default(), |why: String| format!("field `{name}`: {why}"));
        let length = encoding.encode(&text).map_err(blame)?.len();
        let spare = usize::from(width.get())
            .checked_sub(length)
            .ok_or_else(|| blame(format!("{length} bytes do not fit in {width}")))?;
        if text.contains(['\r', '\n']) {
            return Err(blame("it has a line break".into()));
        }
        let (sign, digits) = text.split_at(usize::from(text.starts_with('-')));
        match align {
            Align::Zeros if !text.is_empty() => line.extend([sign, &"0".repeat(spare), digits]),
            Align::Left => line.extend([&*text, &" ".repeat(spare)]),
            _ => line.extend([&" ".repeat(spare), &*text]),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fields() -> Vec<FixedField> {
        let field = |(name, width, align): (&str, u16, _)| FixedField {
            name: name.into(),
            width: width.try_into().unwrap(),
            align,
        };
        [("kind", 1, Align::Left), ("name", 6, Align::Left), ("sum", 8, Align::Zeros)].map(field).into()
    }

    fn read(bytes: &[u8], has_line_ends: bool) -> std::io::Result<Vec<Result<Row, String>>> {
        let mut reader = FixedReader::new(bytes, &fields(), Encoding(encoding_rs::EUC_KR), has_line_ends)?;
        std::iter::from_fn(|| reader.next().transpose()).collect()
    }

    #[test]
    fn a_wrong_choice_of_line_ends_is_no_bad_line_but_the_files_fault() {
        assert!(read(&b"Aabc   00000001".repeat(9), true).is_err());
        assert!(read(&b"Aabc   00000001\n".repeat(9), false).is_err());
        assert!(
            read(b"Aabc   00000001xyz\nAabc   00000001", true).unwrap().iter().map(Result::is_ok).eq([false, true])
        );
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]
        #[test]
        fn rows_come_back_as_they_were_written(
            rows in prop::collection::vec(("[A-Z]", "[가각홍길a]{1,3}", -999_999..9_999_999_i64), 0..5),
            ending in prop::sample::select(&["", "\n", "\r\n"][..]),
        ) {
            let rows: Vec<Row> = rows.into_iter().map(|(kind, name, sum)| vec![kind.into(), name.into(), sum.into()]).collect();
            let (mut text, korean) = (String::new(), Encoding(encoding_rs::EUC_KR));
            for row in &rows {
                write_fixed_row(&mut text, &fields(), row, korean).unwrap();
                text += ending;
            }
            prop_assert_eq!(read(&korean.encode(&text).unwrap(), !ending.is_empty()).unwrap(), Vec::from_iter(rows.into_iter().map(Ok)));
        }

        #[test]
        fn any_bytes_give_rows_or_errors(bytes in prop::collection::vec(prop::sample::select(&b"\n\r \x1A\xB0\xA1-0e"[..]), 0..64), ends: bool) {
            prop_assert!(read(&bytes, ends).unwrap_or_default().iter().flatten().all(|row| row.len() == 3));
        }
    }
}
