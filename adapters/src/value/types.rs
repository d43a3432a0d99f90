//! Column types, and the one way from text to a value of a type.

use base64::prelude::{BASE64_STANDARD, Engine};
use bigdecimal::{BigDecimal, Zero};
use jiff::civil;
use jiff::fmt::temporal::Pieces;

use super::Value;

/// What a column or parameter holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Bool,
    Int,
    /// Precision and scale, where the column limits them.
    Decimal(Option<(u32, i32)>),
    Float(Precision),
    /// The most characters that fit, where the column limits them.
    Text(Option<u32>),
    /// Text that the database pads with blanks to this length.
    Char(u32),
    Bytes,
    Date,
    Time(Tick),
    Timestamp(Tick),
    /// A timestamp with its offset from UTC.
    Instant(Tick),
    Uuid,
    /// Anything else; it crosses as the database's own text.
    Other,
}

/// The width of a binary floating-point type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    Single,
    Double,
}

/// The finest step of a column of times.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tick {
    /// This many decimals of a second.
    Digits(u8),
    /// SQL Server's DATETIME: its milliseconds end in 0, 3 or 7.
    ThreeHundredths,
    Minute,
}

impl Tick {
    pub const ANY: Self = Self::Digits(9);

    fn holds(self, time: civil::Time) -> bool {
        let nanos = time.subsec_nanosecond();
        match self {
            Self::Digits(digits) => nanos % 10_i32.pow(9_u32.saturating_sub(digits.into())) == 0,
            Self::ThreeHundredths => [0, 3_000_000, 7_000_000].contains(&(nanos % 10_000_000)),
            Self::Minute => time.second() == 0 && nanos == 0,
        }
    }
}

impl Type {
    /// `value` without the blanks that a column of this type pads it with.
    pub fn unpadded(self, value: Value) -> Value {
        match (self, value) {
            (Self::Char(_), Value::Text(padded)) => padded.trim_end_matches(' ').into(),
            (_, value) => value,
        }
    }

    /// `value` as one of this type, or why it does not fit. Never rounds or cuts.
    pub fn convert(self, mut value: Value) -> Result<Value, String> {
        self.adapt(&mut value).map(|()| value)
    }

    /// [`Self::convert`] in place. A value that does not fit is left as it is.
    pub fn adapt(self, value: &mut Value) -> Result<(), String> {
        match (&mut *value, self) {
            (Value::Unreadable(why), _) => return Err(why.clone()),
            (Value::Null, _) | (Value::Int(_), Self::Int) | (Value::Bytes(_), Self::Bytes) | (_, Self::Other) => {}
            (Value::Text(text), Self::Text(most)) if most.is_none_or(|most| text.len() <= most as usize) => {}
            (Value::Text(text) | Value::Number(text), Self::Decimal(digits)) if is_plain_decimal(text, digits) => {
                *value = Value::Number(std::mem::take(text));
            }
            (Value::Int(_), Self::Decimal(None)) => {}
            _ => *value = self.parse(&value.text().unwrap_or_default())?,
        }
        Ok(())
    }

    /// Reads `text` as a value of this type, or says why it does not fit. Never rounds or cuts.
    pub fn parse(self, text: &str) -> Result<Value, String> {
        let bare = text.trim();
        let (value, expected) = match self {
            Self::Text(None) | Self::Other => return Ok(text.into()),
            Self::Text(Some(most)) => return fitting_text(text, most),
            Self::Char(most) => return fitting_text(text.trim_end_matches(' '), most),
            Self::Decimal(digits) => return fitting_decimal(bare, digits),
            Self::Bool => (boolean(bare), "true or false"),
            Self::Int => (integer(bare), "a whole number of at most 64 bits"),
            Self::Float(precision) => return parse_float(bare, precision),
            Self::Bytes => (base64(bare), "base64"),
            Self::Date => (date(bare), "a date such as 2026-01-31"),
            Self::Time(tick) => (time(bare, tick), "a time such as 13:30:00, and no finer than the column"),
            Self::Timestamp(tick) => {
                (timestamp(bare, tick, false), "a time such as 2026-01-31T13:30:00, and no finer than the column")
            }
            Self::Instant(tick) => {
                (timestamp(bare, tick, true), "a time such as 2026-01-31T13:30:00+01:00, and no finer than the column")
            }
            Self::Uuid => (uuid::Uuid::try_parse(bare).ok().map(|id| id.to_string().into()), "a UUID"),
        };
        value.ok_or_else(|| format!("{} is not {expected}", excerpt(text)))
    }
}

fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

fn fitting_text(text: &str, most: u32) -> Result<Value, String> {
    match text.chars().nth(most as usize) {
        Some(_) => Err(format!("{} is longer than {most} characters", excerpt(text))),
        None => Ok(text.into()),
    }
}

/// Bounded, because `1e999999999` parses and would take gigabytes to spell.
pub(super) fn decimal(text: &str) -> Option<BigDecimal> {
    const MOST_DIGITS: usize = 1000;
    if let Some(short) = short_decimal(text) {
        return Some(short);
    }
    let plausible = text.len() <= MOST_DIGITS && !text.contains('_');
    let decimal: BigDecimal = plausible.then(|| text.trim().parse().ok())??;
    (decimal.fractional_digit_count().unsigned_abs() <= MOST_DIGITS as u64).then_some(decimal)
}

/// Most amounts fit in 64 bits, where the library's parser is ten times as slow.
fn short_decimal(text: &str) -> Option<BigDecimal> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let (whole, decimals) = digits.split_once('.').unwrap_or((digits, ""));
    let add = |sum: i64, digit: u8| sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into());
    let units = whole.bytes().chain(decimals.bytes()).try_fold(0, add)?;
    (!whole.is_empty() && digits.len() < 20).then(|| BigDecimal::new((sign * units).into(), decimals.len() as i64))
}

/// Whether `text` has decimals, is spelt as we would, and fits. Most numbers in files are such.
fn is_plain_decimal(text: &str, digits: Option<(u32, i32)>) -> bool {
    let Some((whole, decimals)) = text.strip_prefix('-').unwrap_or(text).split_once('.') else { return false };
    let (precision, scale) = digits.map_or((200, 100), |(precision, scale)| (i64::from(precision), i64::from(scale)));
    [whole, decimals].iter().all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()))
        && !whole.starts_with('0')
        && (decimals.len() as i64) <= scale
        && (whole.len() as i64) <= precision - scale
}

fn fitting_decimal(text: &str, digits: Option<(u32, i32)>) -> Result<Value, String> {
    if let (None, Ok(whole)) = (digits, text.parse()) {
        return Ok(Value::Int(whole));
    }
    if is_plain_decimal(text, digits) {
        return Ok(Value::Number(text.into()));
    }
    let number = decimal(text).ok_or_else(|| format!("{} is not a number such as -1234.50", excerpt(text)))?;
    if let Some((precision, scale)) = digits {
        let stored = number.with_scale(scale.into());
        if stored != number {
            return Err(format!("{text} would be rounded to {scale} decimals"));
        }
        if !stored.is_zero() && stored.digits() > precision.into() {
            return Err(format!("{text} does not fit in DECIMAL({precision},{scale})"));
        }
    }
    Ok((&number).into())
}

/// Refuses a number whose digits the float does not keep. Both 0.1 and 0.10000000000000001 fit a double.
fn parse_float(text: &str, precision: Precision) -> Result<Value, String> {
    let double: f64 = text.parse().map_err(|_| format!("{} is not a number", excerpt(text)))?;
    let (stored, shortest) = match precision {
        Precision::Single => {
            let single: f32 = text.parse().unwrap_or(double as f32);
            (f64::from(single), Value::float(single))
        }
        Precision::Double => (double, Value::float(double)),
    };
    // NaN and the infinities have no digits to lose.
    let Some(given) = decimal(text).map(|given| given.normalized()) else { return Ok(shortest) };
    let fraction_digits = given.digits() as usize - 1;
    if shortest.decimal().as_ref() == Some(&given) || decimal(&format!("{stored:.fraction_digits$e}")) == Some(given) {
        return Ok(shortest);
    }
    Err(format!("{text} would be rounded to {} in a floating-point column", shortest.text().unwrap_or_default()))
}

/// It may be broken into lines.
fn base64(text: &str) -> Option<Value> {
    BASE64_STANDARD.decode(text.split_ascii_whitespace().collect::<String>()).ok().map(Value::Bytes)
}

fn boolean(text: &str) -> Option<Value> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" => Some(Value::Bool(true)),
        "false" | "0" => Some(Value::Bool(false)),
        _ => None,
    }
}

fn integer(text: &str) -> Option<Value> {
    let whole = text.split_once('.').filter(|(_, rest)| rest.bytes().all(|digit| digit == b'0'));
    whole.map_or(text, |(whole, _)| whole).parse().ok().map(Value::Int)
}

fn date(text: &str) -> Option<Value> {
    let pieces = Pieces::parse(text).ok()?;
    let only_a_date = pieces.time().is_none_or(|time| time == civil::Time::midnight());
    only_a_date.then(|| pieces.date().to_string().into())
}

fn time(text: &str, tick: Tick) -> Option<Value> {
    let only_a_time = !text.contains(['+', '-', 'Z', 'z']);
    text.parse::<civil::Time>().ok().filter(|time| only_a_time && tick.holds(*time)).map(|time| time.to_string().into())
}

/// An offset must be there exactly when the column keeps one: guessing or dropping it moves the time.
fn timestamp(text: &str, tick: Tick, with_offset: bool) -> Option<Value> {
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(Some(pieces.time().unwrap_or_default()).filter(|time| tick.holds(*time))?);
    match (pieces.to_numeric_offset(), with_offset) {
        (None, false) => Some(local.to_string().into()),
        (Some(offset), true) => Some(Value::instant(local, offset.seconds())),
        _ => None,
    }
}

impl Value {
    /// A local time and its offset in seconds east of UTC, as `2026-01-31T13:30:00+01:00`.
    pub(crate) fn instant(local: impl std::fmt::Display, offset: i32) -> Self {
        let (sign, minutes) = (if offset < 0 { '-' } else { '+' }, offset.abs() / 60);
        match offset % 60 {
            0 => format!("{local}{sign}{:02}:{:02}", minutes / 60, minutes % 60).into(),
            _ => Self::Unreadable(format!("the offset of {local} is not in whole minutes")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelt(ty: Type, text: &str) -> Result<String, String> {
        ty.parse(text).map(|value| value.into_text().unwrap())
    }

    #[test]
    fn text_becomes_the_exact_value() {
        let nines = "9".repeat(38);
        for (ty, text, expected) in [
            (Type::Int, " 007 ", "7"),
            (Type::Int, "12.00", "12"),
            (Type::Decimal(Some((10, 2))), "1.50", "1.50"),
            (Type::Decimal(Some((2, 2))), "0.00", "0.00"),
            (Type::Decimal(None), "1e-8", "0.00000001"),
            (Type::Decimal(Some((38, 0))), &nines, &nines),
            (Type::Float(Precision::Double), "0.10000000000000001", "0.1"),
            (Type::Float(Precision::Single), "1.10", "1.1"),
            (Type::Char(3), "ab      ", "ab"),
            (Type::Text(Some(2)), "주문", "주문"),
            (Type::Date, "2026-01-31 00:00:00", "2026-01-31"),
            (Type::Timestamp(Tick::ANY), "2026-01-31 13:30:00.250", "2026-01-31T13:30:00.25"),
            (Type::Instant(Tick::ANY), "2026-01-31 13:30:00-03:30", "2026-01-31T13:30:00-03:30"),
            (Type::Uuid, "{6F9619FF-8B86-D011-B42D-00C04FC964FF}", "6f9619ff-8b86-d011-b42d-00c04fc964ff"),
        ] {
            assert_eq!(spelt(ty, text).as_deref(), Ok(expected), "{ty:?}");
        }
    }

    #[test]
    fn the_short_way_to_a_decimal_agrees_with_the_long() {
        let all = [
            "0",
            "-0",
            "-0.050",
            "007.",
            "1.2.3",
            "-",
            ".5",
            "1e2",
            "+1",
            " 1",
            "9223372036854775807",
            "92233720368547758.08",
        ];
        for (text, short) in all.into_iter().filter_map(|text| Some((text, short_decimal(text)?))) {
            assert_eq!(
                short.into_bigint_and_scale(),
                text.parse::<BigDecimal>().unwrap().into_bigint_and_scale(),
                "{text}"
            );
        }
        assert_eq!(all.into_iter().filter_map(short_decimal).count(), 5);
    }

    #[test]
    fn what_would_be_rounded_cut_or_guessed_is_refused() {
        for (ty, text) in [
            (Type::Int, "1.5"),
            (Type::Int, "1 OR 1=1"),
            (Type::Decimal(Some((10, 2))), "1.005"),
            (Type::Decimal(Some((4, 2))), "100"),
            (Type::Decimal(None), "1,5"),
            (Type::Decimal(None), "1e999999999"),
            (Type::Float(Precision::Single), "12345678.91"),
            (Type::Float(Precision::Double), "9007199254740993"),
            (Type::Float(Precision::Double), "1e400"),
            (Type::Text(Some(2)), "abc"),
            (Type::Date, "01/02/2026"),
            (Type::Date, "2026-01-31T10:00"),
            (Type::Time(Tick::ANY), "10:00:00+01:00"),
            (Type::Time(Tick::Digits(3)), "10:00:00.0001"),
            (Type::Timestamp(Tick::ThreeHundredths), "2026-01-31T13:30:00.005"),
            (Type::Timestamp(Tick::ANY), "2026-01-31T13:30:00+01:00"),
            (Type::Instant(Tick::ANY), "2026-01-31T13:30:00"),
        ] {
            assert!(spelt(ty, text).is_err(), "{ty:?} took {text}");
        }
    }
}
