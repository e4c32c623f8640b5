//! Counts, durations and times, as people write and read them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use humantime::DurationError;
use safestream_common::text;

const UNKNOWN: &str = "-";

pub fn count(number: impl Into<Option<u64>>) -> String {
    (number.into()).map_or(UNKNOWN.into(), text::count)
}

/// `1 entry`, `1,234 entries`.
pub fn counted(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(number), if number == 1 { one } else { many })
}

pub fn rate(per_second: Option<f64>) -> String {
    match per_second {
        Some(rate) if rate > 0.0 && rate < 10.0 => format!("{rate:.1}"),
        _ => count(per_second.map(|rate| rate.round() as u64)),
    }
}

/// Rounded down to one unit.
pub fn age(ms: impl Into<Option<u64>>) -> String {
    match ms.into() {
        None => UNKNOWN.into(),
        Some(ms @ ..1000) => format!("{ms}ms"),
        Some(ms @ ..120_000) => format!("{}s", ms / 1000),
        Some(ms @ ..7_200_000) => format!("{}m", ms / 60_000),
        Some(ms @ ..172_800_000) => format!("{}h", ms / 3_600_000),
        Some(ms) => format!("{}d", ms / 86_400_000),
    }
}

pub fn exact_duration(ms: u64) -> String {
    const DAY_MS: u64 = 86_400_000;
    // The library's months and years are averages, which would turn 90 days into a list of units.
    let rest = humantime::format_duration(Duration::from_millis(ms % DAY_MS));
    match (ms / DAY_MS, ms % DAY_MS) {
        (0, _) => rest.to_string(),
        (days, 0) => format!("{days}d"),
        (days, _) => format!("{days}d {rest}"),
    }
}

/// Given the whole text, the library would read `1 30s` as 130 s, and panic on one overflowing sum.
fn sum_of_terms(text: &str) -> Result<Duration, DurationError> {
    let letters: Vec<_> = text.chars().collect();
    let is_numeric = |letter: &char| letter.is_ascii_digit() || *letter == '.';
    letters
        .chunk_by(|letter, next| is_numeric(letter) || !is_numeric(next))
        .map(|term| humantime::parse_duration(&String::from_iter(term)))
        .reduce(|sum, term| sum?.checked_add(term?).ok_or(DurationError::NumberOverflow))
        .unwrap_or(Err(DurationError::Empty))
}

/// In milliseconds. A bare number is refused, because it could mean seconds as well.
pub fn parse_duration(text: &str) -> Result<u64, String> {
    let duration = sum_of_terms(text.trim()).map_err(|error| {
        format!("{text:?} is not a duration such as 500ms, 30s, 1h 30m or 7d: {error}")
    })?;
    let is_whole = duration.subsec_nanos().is_multiple_of(1_000_000);
    let ms = u64::try_from(duration.as_millis())
        .ok()
        .filter(|_| is_whole);
    ms.ok_or(format!(
        "{text:?} is not a whole number of milliseconds that a server can hold"
    ))
}

/// The time between two refreshes.
pub fn parse_interval(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        ms @ 100..=3_600_000 => Ok(Duration::from_millis(ms)),
        _ => Err("expected from 100ms to 1h".into()),
    }
}

pub fn unix_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_millis() as u64)
}

/// In UTC. An ID can hold a number that is no date.
pub fn date(unix_ms: Option<u64>) -> String {
    const YEAR_10000_MS: u64 = 253_402_300_800_000;
    unix_ms
        .filter(|&ms| ms < YEAR_10000_MS)
        .map_or(UNKNOWN.into(), |ms| {
            humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(ms)).to_string()
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_and_read_back_as_they_are_shown() {
        for (text, ms) in [
            ("30s", 30_000),
            ("1h 30m", 5_400_000),
            ("1.5 min", 90_000),
            ("90d", 7_776_000_000),
            ("1d 1ms", 86_400_001),
        ] {
            assert_eq!(parse_duration(text), Ok(ms));
            assert_eq!(parse_duration(&exact_duration(ms)), Ok(ms));
        }
        for text in [
            "30",
            "",
            "-1s",
            "5us",
            "soon",
            "1 30s",
            "999999999999y",
            "18446744073709551615s 1000ms",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_number_that_is_no_date_is_unknown() {
        assert_eq!(
            [date(Some(1000)), date(Some(u64::MAX))],
            ["1970-01-01T00:00:01Z", "-"]
        );
    }
}
