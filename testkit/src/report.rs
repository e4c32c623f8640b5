//! Sizes in and figures out, for the demo and the benchmarks.

use std::env;
use std::time::Duration;

/// The number in an environment variable, which is also how `make demo PENDING=500000` passes it.
pub fn size(variable: &str, default: u64) -> u64 {
    let Some(text) = env::var(variable).ok().filter(|text| !text.is_empty()) else {
        return default;
    };
    let size = text
        .replace([',', '_'], "")
        .parse()
        .ok()
        .filter(|&size| size > 0);
    size.unwrap_or_else(|| {
        eprintln!("{variable} must be a whole number above 0, not {text:?}");
        std::process::exit(2)
    })
}

/// `83,734,874`
pub fn count(value: u64) -> String {
    match value {
        0..1000 => value.to_string(),
        _ => format!("{},{:03}", count(value / 1000), value % 1000),
    }
}

/// `1.25 ms`
pub fn time(duration: Duration) -> String {
    scaled(duration.as_nanos() as f64, 1000.0, &["ns", "µs", "ms", "s"])
}

/// `11.7 GiB`
pub fn bytes(value: u64) -> String {
    scaled(value as f64, 1024.0, &["B", "KiB", "MiB", "GiB"])
}

/// Three significant digits, or the whole number if it has more.
pub fn figure(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        ..0.1 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    match units {
        [_, larger @ ..] if value >= 1000.0 && !larger.is_empty() => {
            scaled(value / step, step, larger)
        }
        _ => format!("{} {}", figure(value), units[0]),
    }
}
