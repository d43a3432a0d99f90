//! What spreadsheets do to flat files: they add totals rows, abbreviate long numbers, and run text as formulas.

use std::borrow::Cow;

use rowgate_adapters::{Type, Value};

/// In lower case. A label has one of these words, which may start with `grand` or `sub`.
const TOTAL_LABELS: [&str; 14] = [
    "total",
    "totals",
    "totalt",
    "totale",
    "totaal",
    "sum",
    "summa",
    "summe",
    "somme",
    "gesamt",
    "gesamtsumme",
    "합계",
    "合計",
    "合计",
];
/// Sums are kept in millionths.
const UNITS_PER_ONE: i128 = 1_000_000;
const HALF_CENT: i128 = UNITS_PER_ONE / 200;
/// Rounding errors mostly cancel, so the tolerance stops growing at this many rows.
const MAX_ROUNDED_ROWS: i128 = 100;
/// A spreadsheet abbreviates numbers from eleven digits on, unless its user asks for that.
const MIN_AUTOMATIC_EXPONENT: usize = 10;

/// Recognises a row that holds the sums of the rows above it.
#[derive(Default)]
pub struct TotalsDetector {
    columns: Vec<ColumnSums>,
    has_blank_first_field: bool,
    row_count: usize,
    /// The numbers of the row that is being checked. Kept for its allocation.
    numbers: Vec<Option<i128>>,
}

#[derive(Clone, Default)]
struct ColumnSums {
    total: i128,
    /// Since the last totals row.
    subtotal: i128,
    has_nonzero_number: bool,
    has_text: bool,
}

impl TotalsDetector {
    /// Fails for a totals row, and adds any other to the sums.
    pub fn check_row(&mut self, row: &[Value]) -> Result<(), String> {
        self.columns.resize(row.len(), ColumnSums::default());
        self.numbers.clear();
        self.numbers.extend(row.iter().map(|value| parse_number(&get_text(value)?)));
        if self.is_totals_row(row) {
            self.columns.iter_mut().for_each(|column| column.subtotal = 0);
            return Err(
                "the row holds the totals of the rows above it; remove it, or allow totals if it is data".into()
            );
        }
        for ((column, number), value) in self.columns.iter_mut().zip(&self.numbers).zip(row) {
            match number {
                Some(number) => {
                    column.total += number;
                    column.subtotal += number;
                    column.has_nonzero_number |= *number != 0;
                }
                None => column.has_text = column.has_text || get_text(value).is_some(),
            }
        }
        self.has_blank_first_field |= row.first().and_then(get_text).is_none();
        self.row_count += 1;
        Ok(())
    }

    /// It has a sum, and a label or a first field that breaks the pattern of its column.
    fn is_totals_row(&self, row: &[Value]) -> bool {
        // A spreadsheet adds the unrounded values, and each that it shows may be half a cent off.
        let tolerance = HALF_CENT * (self.row_count as i128 + 1).min(MAX_ROUNDED_ROWS);
        let (mut sum_count, mut exact_sum_count, mut other_number_count) = (0, 0, 0);
        for (column, number) in self.columns.iter().zip(&self.numbers) {
            let Some(number) = *number else { continue };
            let difference = (number - column.total).abs().min((number - column.subtotal).abs());
            if column.has_nonzero_number && !column.has_text && difference <= tolerance {
                sum_count += 1;
                exact_sum_count += usize::from(difference == 0 && number != 0);
            } else if number != self.row_count as i128 * UNITS_PER_ONE {
                other_number_count += 1;
            }
        }
        if sum_count == 0 {
            return false;
        }
        let breaks_first_column = match get_text(&row[0]) {
            Some(text) => self.columns[0].has_nonzero_number && !self.columns[0].has_text && !has_digit(&text),
            None => !self.has_blank_first_field,
        };
        if row.iter().filter_map(get_text).any(|text| is_total_label(&text)) {
            return breaks_first_column || other_number_count == 0;
        }
        let field_count = row.iter().skip(1).filter_map(get_text).count();
        breaks_first_column && exact_sum_count == field_count && self.row_count > 1
    }
}

/// Returns `None` for a blank field.
fn get_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::Text(text) => Some(text.trim_ascii().into()).filter(|text: &Cow<'_, str>| !text.is_empty()),
        _ => value.text(),
    }
}

fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}

fn is_total_label(text: &str) -> bool {
    let text = text.to_lowercase();
    let mut words = text.split(|character: char| !character.is_alphanumeric());
    words.any(|word| TOTAL_LABELS.contains(&word.trim_start_matches("sub").trim_start_matches("grand")))
}

/// A decimal with a point or a comma, and any thousands separators, in millionths.
fn parse_number(text: &str) -> Option<i128> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text).as_bytes();
    let separator_index = digits.iter().rposition(|byte| matches!(byte, b'.' | b','));
    let (whole, fraction) = match separator_index.filter(|&index| !digits[..index].contains(&digits[index])) {
        Some(index) => (&digits[..index], &digits[index + 1..]),
        None => (digits, &[][..]),
    };
    let mut whole_number = 0_u64;
    for byte in whole {
        match byte {
            b'0'..=b'9' => whole_number = whole_number.checked_mul(10)?.checked_add(u64::from(byte - b'0'))?,
            b'.' | b',' | b' ' | b'\'' => {}
            _ => return None,
        }
    }
    let mut number = i128::from(whole_number) * UNITS_PER_ONE;
    let mut digit_value = UNITS_PER_ONE as u32;
    for byte in fraction {
        digit_value /= 10;
        number += i128::from(char::from(*byte).to_digit(10)? * digit_value);
    }
    Some(if text.starts_with('-') { -number } else { number })
}

/// Fails for a number such as `1.23457E+11`, whose last digits a spreadsheet has dropped, unless `target` is a float.
pub fn check_not_abbreviated(value: &Value, target: Type) -> Result<(), String> {
    let Value::Text(text) = value else { return Ok(()) };
    let text = text.trim_ascii();
    let Some(mantissa) = text.trim_end_matches(|last: char| last.is_ascii_digit()).strip_suffix("E+") else {
        return Ok(());
    };
    let exponent: usize = text[mantissa.len() + "E+".len()..].parse().unwrap_or(0);
    let mantissa = mantissa.trim_start_matches('-');
    let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    let is_number = whole.len() == 1 && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let is_refused = match target {
        Type::Float(_) => false,
        Type::Int | Type::Decimal(_) => true,
        _ => exponent >= MIN_AUTOMATIC_EXPONENT,
    };
    if is_number && is_refused && exponent > fraction.len() {
        return Err(format!("a spreadsheet has abbreviated the number to {text}; save the file with all its digits"));
    }
    Ok(())
}

/// Whether a spreadsheet would run this text. A phone number or a negative amount is left alone.
pub fn is_formula(text: &str) -> bool {
    match text.as_bytes().first() {
        Some(b'=') => true,
        Some(b'+' | b'-' | b'@') => text.contains(['(', '|', '!']),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_totals_row(rows: &str) -> Option<usize> {
        let mut detector = TotalsDetector::default();
        rows.split(' ').position(|row| detector.check_row(&Vec::from_iter(row.split(';').map(Value::from))).is_err())
    }

    #[test]
    fn a_row_of_sums_is_a_totals_row() {
        for rows in [
            "1;Berg;10.50 2;Lind;20.00 Total;;30.50",
            "1;Berg;10,5 2;Lind;-20 ;Summa:;-9,50",
            "1;Berg;10.50 2;Lind;20.00 ;;30.5",
            "1;Berg;10.50 2;Lind;20.00 Yhteensä;;30.50",
            "a;EUR;10 b;EUR;20 TOTAL;EUR;30",
            "a;10 b;20 Total_EUR;30",
            "10;a 20;b 30;Total",
            "a;10.33 b;20.33 Total;30.67",
            "a;10 b;-10 Total;0",
            "a;1000.25 b;20.25 Subtotal;1,020.50",
        ] {
            assert_eq!(find_totals_row(rows), Some(2), "{rows}");
        }
    }

    #[test]
    fn a_row_that_equals_the_sum_by_chance_is_data() {
        for rows in [
            "1;a;10 2;b;20 3;;30",
            "a;x;10 b;y;20 c;;30",
            "Shell;10 Esso;20 Total;25",
            "1;a;10 ;b;10",
            "Shell;1;50 Esso;1;70 Total;2;95",
            "1001;;10 1002;;10 1002A;;20",
        ] {
            assert_eq!(find_totals_row(rows), None, "{rows}");
        }
    }

    #[test]
    fn only_an_exponent_that_hides_digits_is_refused() {
        let is_refused = |text: &str, target| check_not_abbreviated(&text.into(), target).is_err();
        assert!(is_refused("1.23457E+11", Type::Text(None)) && is_refused("-1,2E+03", Type::Int));
        assert!(!is_refused("1.2345E+02", Type::Decimal(None)) && !is_refused("1E+5", Type::Text(None)));
        assert!(!is_refused("1.23457E+11", Type::Float(rowgate_adapters::Precision::Double)));
    }
}
