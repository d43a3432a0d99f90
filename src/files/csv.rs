//! CSV with a header. Strict about quotes, and it tells an empty field (NULL) from `""` (empty text).

use std::collections::HashSet;
use std::fmt::NumBuffer;

use rowgate_adapters::{Row, Value};

use super::Lines;
use super::spreadsheet::{TotalsDetector, is_formula};
use crate::Result;

const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
/// As many as a spreadsheet has columns.
const MOST_FIELDS: usize = 16_384;

#[derive(Debug, Clone, Copy, Default)]
pub struct CsvOptions {
    /// Left out, the one that the header uses.
    pub separator: Option<char>,
    /// Lines above the header.
    pub skip_lines: u64,
    /// Reads a totals row as data.
    pub allow_totals: bool,
}

pub struct CsvReader {
    pub lines: Lines,
    pub header: Vec<String>,
    separator: char,
    /// The line on which the last row began.
    pub line: u64,
    /// `None` if totals rows are allowed.
    totals: Option<TotalsDetector>,
}

/// How rows are written.
#[derive(Debug, Clone, Copy)]
pub struct CsvStyle {
    pub separator: char,
    pub formulas: Formulas,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Formulas {
    /// The text gets a leading apostrophe.
    #[default]
    Escape,
    Keep,
}

impl CsvReader {
    pub fn new(mut lines: Lines, options: CsvOptions) -> Result<Self> {
        let mut separator = options.separator;
        let first = loop {
            let skipped = lines.number < options.skip_lines;
            match lines.next()?.map(String::from) {
                None => return Err(lines.fault(lines.number + 1, "the file has no header")),
                // Excel's own note of the separator.
                Some(line) if line.to_lowercase().starts_with("sep=") && line.trim_end().chars().count() <= 5 => {
                    separator = separator.or(line.chars().nth(4))
                }
                Some(line) if line.contains('\0') => {
                    return Err(
                        lines.fault(lines.number, "the line has NUL bytes; if the file is UTF-16, name its encoding")
                    );
                }
                Some(line)
                    if skipped
                        || line
                            .trim_matches(|character: char| {
                                character.is_whitespace() || SEPARATORS.contains(&character)
                            })
                            .is_empty() => {}
                Some(line) => break line,
            }
        };
        let unquoted: String = first.split('"').step_by(2).collect();
        let separator =
            match (separator, &Vec::from_iter(SEPARATORS.into_iter().filter(|known| unquoted.contains(*known)))[..]) {
                (Some(given), _) | (None, &[given]) => given,
                (None, []) => ',',
                (None, several) => {
                    return Err(
                        lines.fault(lines.number, format!("the header has each of {several:?}; name the separator"))
                    );
                }
            };
        let mut reader = Self {
            line: lines.number,
            lines,
            header: vec![],
            separator,
            totals: (!options.allow_totals).then(TotalsDetector::default),
        };
        reader.header = reader.header(first)?;
        Ok(reader)
    }

    fn header(&mut self, line: String) -> Result<Vec<String>> {
        let fields = self.fields(line)?.map_err(|why| self.lines.fault(self.line, why))?;
        let mut names: Vec<String> = fields.iter().map(|name| name.text().unwrap_or_default().trim().into()).collect();
        names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
        let mut seen = HashSet::new();
        match names.iter().position(|name| name.is_empty() || !seen.insert(name.to_lowercase())) {
            Some(i) => Err(self
                .lines
                .fault(self.line, format!("column {} of the header has no name of its own; {TITLE}", i + 1))),
            None => Ok(names),
        }
    }

    /// The next row that is not empty. The inner error is a bad row, after which reading can go on.
    pub fn next(&mut self) -> Result<Option<Result<Row, String>>> {
        loop {
            let Some(line) = self.lines.next()?.map(String::from) else { return Ok(None) };
            self.line = self.lines.number;
            let is_blank = |value: &Value| value.text().is_none_or(|text| text.trim().is_empty());
            // In a single column, quotes are all that tells empty text from an empty row.
            let is_quoted_alone = self.header.len() == 1 && line.starts_with('"');
            let (mut row, width) = match self.fields(line)? {
                Ok(row) if row.iter().all(is_blank) && !is_quoted_alone => continue,
                Ok(row) if self.repeats_header(&row) => {
                    return Ok(Some(Err("the header comes again, as in files that were joined".into())));
                }
                Ok(row) => (row, self.header.len()),
                Err(why) => return Ok(Some(Err(why))),
            };
            if row.len() < width || !row[width..].iter().all(is_blank) {
                let hint = if width == 1 { format!("; {TITLE}") } else { String::new() };
                return Ok(Some(Err(format!("the row has {} fields, and the header {width}{hint}", row.len()))));
            }
            row.truncate(width);
            let checked = self.totals.as_mut().map_or(Ok(()), |totals| totals.check_row(&row));
            return Ok(Some(checked.map(|()| row)));
        }
    }

    /// A single name may well be a value too.
    fn repeats_header(&self, row: &[Value]) -> bool {
        let is_name = |(value, name): (&Value, &String)| matches!(value, Value::Text(text) if text.ends_with(&**name) && text.trim_start_matches('\u{FEFF}') == name);
        self.header.len() > 1 && row.iter().zip(&self.header).all(is_name)
    }

    /// The fields of the row that begins with `line`.
    fn fields(&mut self, mut line: String) -> Result<Result<Row, String>> {
        let (mut row, mut at, separator) = (Row::with_capacity(self.header.len()), 0, self.separator);
        let mut room = self.lines.most_bytes();
        loop {
            if row.len() == MOST_FIELDS {
                return Err(self.lines.fault(self.line, format!("the row has more than {MOST_FIELDS} fields")));
            }
            let bare_end = |from: &str| from.find([separator, '\r', '\n']).unwrap_or(from.len());
            let unindented = line[at..].trim_start_matches(' ');
            if unindented.starts_with('"') {
                let start = line.len() - unindented.len() + 1;
                row.push(self.quoted(&mut line, start, &mut at, &mut room)?.into());
                let after = bare_end(&line[at..]);
                if !line[at..at + after].trim().is_empty() {
                    let why = format!("field {} has text after its closing quote", row.len());
                    // Across lines, it is likely a quote that was never closed, and has swallowed rows.
                    return if self.lines.number > self.line {
                        Err(self.lines.fault(self.line, why))
                    } else {
                        Ok(Err(why))
                    };
                }
                at += after;
            } else {
                let field = &line[at..at + bare_end(&line[at..])];
                row.push(Some(field).filter(|field| !field.is_empty()).into());
                at += field.len();
            }
            if !line[at..].starts_with(separator) {
                return Ok(Ok(row));
            }
            at += separator.len_utf8();
        }
    }

    /// The text from `from` to the closing quote, which may be on a later `line`. Sets `end` past it.
    /// Each line that it leaves behind comes off `room`.
    fn quoted(&mut self, line: &mut String, mut from: usize, end: &mut usize, room: &mut usize) -> Result<String> {
        let mut text = String::new();
        loop {
            let Some(quote) = line[from..].find('"').map(|at| from + at) else {
                text += &line[from..];
                let too_long = || {
                    format!(
                        "a quote is never closed, or its row is over the limit of {} bytes",
                        self.lines.most_bytes()
                    )
                };
                *room = room.checked_sub(line.len()).ok_or_else(|| self.lines.fault(self.line, too_long()))?;
                let next = self.lines.next()?.map(String::from);
                (*line, from) = (next.ok_or_else(|| self.lines.fault(self.line, "a quote is never closed"))?, 0);
                continue;
            };
            let doubled = line[quote + 1..].starts_with('"');
            text += &line[from..quote + usize::from(doubled)];
            from = quote + 1 + usize::from(doubled);
            if !doubled {
                *end = from;
                return Ok(text);
            }
        }
    }
}

const TITLE: &str = "if there is a title above the header, have its lines skipped";

/// NULL is nothing, and empty text is `""`.
pub fn write_csv_row<'a>(line: &mut String, values: impl IntoIterator<Item = &'a Value>, style: CsvStyle) {
    let CsvStyle { separator, formulas } = style;
    let needs_quotes = |text: &str| {
        let first_byte = separator.encode_utf8(&mut [0; 4]).as_bytes()[0];
        // Without a branch for each byte, so that many are compared at once.
        let has_any = text
            .bytes()
            .fold(false, |any, byte| any | (byte == first_byte) | (byte == b'"') | (byte == b'\r') | (byte == b'\n'));
        has_any || text.is_empty() || text.starts_with(' ') || text.ends_with(' ')
    };
    for (i, value) in values.into_iter().enumerate() {
        line.extend((i > 0).then_some(separator));
        if let Value::Int(int) = value {
            *line += int.format_into(&mut NumBuffer::new());
            continue;
        }
        let escaped = match value {
            Value::Text(text) if formulas == Formulas::Escape && is_formula(text) => Some(format!("'{text}").into()),
            _ => value.text(),
        };
        match escaped {
            Some(text) if needs_quotes(&text) => {
                line.push('"');
                text.chars()
                    .for_each(|character| if character == '"' { *line += "\"\"" } else { line.push(character) });
                line.push('"');
            }
            Some(text) => *line += &text,
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::encoding::Encoding;

    fn read(bytes: &[u8]) -> Result<Vec<Result<Row, String>>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let rows = || {
            let mut reader =
                CsvReader::new(Lines::open(file.path(), Encoding::default(), 1000)?, CsvOptions::default())?;
            std::iter::from_fn(|| reader.next().transpose()).collect::<Result<Vec<_>>>()
        };
        rows().map_err(|error| {
            error
                .to_string()
                .rsplit_once(":")
                .map_or(String::new(), |(place, why)| format!("{}:{why}", &place[place.len() - 1..]))
        })
    }

    #[test]
    fn a_file_reads_the_same_however_it_is_saved() {
        let expected = Ok(vec![Ok(vec!["1".into(), "Å, \"b\"".into()]), Ok(vec!["2".into(), Value::Null])]);
        for text in [
            "a,b\n1,\"Å, \"\"b\"\"\"\n2,",
            "\u{FEFF}\r\nA;B;\r\n1;\"Å, \"\"b\"\"\";\r\n;;\r\n2;;\r\n",
            "sep=|\ra|b\r1| \"Å, \"\"b\"\"\" \r2|\r",
        ] {
            assert_eq!(read(text.as_bytes()), expected, "{text:?}");
        }
    }

    #[test]
    fn a_fault_names_its_line() {
        assert_eq!(read(b"a,b\n1,2\n3,\"open\n4,5\n"), Err("3: a quote is never closed".into()));
        assert_eq!(read(b"a,b\n1,\"open\n2,3\n4,\"x\"\n"), Err("2: field 2 has text after its closing quote".into()));
        assert_eq!(read(b"a,b\n1,2\n\xC5sa,3\n"), Err("3: this line is not UTF-8; name the file's encoding".into()));
        assert_eq!(read(b"a,b\n1\n"), Ok(vec![Err("the row has 1 fields, and the header 2".into())]));
    }

    #[test]
    fn what_is_no_row_is_not_read_as_one() {
        let joined = read("a,b\n1,x\n\u{FEFF}a,b\n".as_bytes()).unwrap();
        assert_eq!(joined[1], Err("the header comes again, as in files that were joined".into()));
        assert_eq!(read(b"a\n1\n\n\"\"\n\x1A"), Ok(vec![Ok(vec!["1".into()]), Ok(vec!["".into()])]));
        assert!(read(b"a\0\n\x001\0\n\0").unwrap_err().contains("if the file is UTF-16"));
    }

    #[test]
    fn a_row_keeps_to_the_limit_on_one_line_or_many() {
        let row = |text: &str, times| read(format!("a\n\"{}\"\n", text.repeat(times)).as_bytes());
        assert!(row("x", 990).is_ok() && row("x\n", 495).is_ok());
        assert!(row("x", 1010).unwrap_err().contains("limit of 1000 bytes"));
        assert!(row("x\n\",\"", 300).unwrap_err().contains("limit of 1000 bytes"));
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn quoted_fields_come_back_unchanged(fields in prop::collection::vec(prop::option::of("[a, \"\r\n주]{0,6}"), 2)) {
            let quoted = fields.iter().map(|field| field.as_ref().map(|text| format!("\"{}\"", text.replace('"', "\"\""))).unwrap_or_default());
            let text = format!("n,a,b\n1,{}\n", quoted.collect::<Vec<_>>().join(","));
            prop_assert_eq!(read(text.as_bytes()), Ok(vec![Ok(vec!["1".into(), fields[0].clone().into(), fields[1].clone().into()])]));
        }
    }
}
