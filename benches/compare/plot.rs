//! Latency over time as an SVG: a panel for each operation, all on one logarithmic scale.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use plotters::prelude::*;
use testkit::Latencies;
use testkit::report::time;

const COLUMNS: usize = 2;
const PANEL: (u32, u32) = (480, 220);
const POINTS: u32 = 240;
/// In milliseconds.
const FLOOR: f64 = 0.01;
const STALL: Duration = Duration::from_millis(100);
const FONT: &str = "sans-serif";

pub fn draw(path: &Path, title: &str, panels: &[(&str, &Latencies)]) -> Result<(), Box<dyn Error>> {
    let rows = panels.len().div_ceil(COLUMNS);
    let size = (PANEL.0 * COLUMNS as u32, PANEL.1 * rows as u32 + 60);
    let page = SVGBackend::new(path, size).into_drawing_area();
    page.fill(&WHITE)?;
    let body = page
        .titled("How long another client waits for PING", (FONT, 24))?
        .titled(title, (FONT, 15))?;
    let ceiling = panels
        .iter()
        .map(|(_, seen)| millis(seen.worst()))
        .fold(1.0, f64::max)
        * 3.0;

    for (area, (name, seen)) in body.split_evenly((rows, COLUMNS)).iter().zip(panels) {
        let mut chart = ChartBuilder::on(area)
            .caption(format!("{name}: worst {}", time(seen.worst())), (FONT, 17))
            .margin(12)
            .x_label_area_size(22)
            .y_label_area_size(56)
            .build_cartesian_2d(
                0.0..seen.elapsed.as_secs_f64(),
                (FLOOR..ceiling).log_scale(),
            )?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .label_style((FONT, 14))
            .x_labels(6)
            .x_label_formatter(&|seconds| format!("{} s", *seconds as f32))
            .y_label_formatter(&|&ms| match ms {
                ..1000.0 => format!("{} ms", ms as f32),
                _ => format!("{} s", (ms / 1000.0) as f32),
            })
            .draw()?;
        let colour = if seen.worst() > STALL {
            RGBColor(200, 50, 40)
        } else {
            RGBColor(30, 110, 180)
        };
        chart.draw_series(
            AreaSeries::new(outline(seen), FLOOR, colour.mix(0.25)).border_style(colour),
        )?;
    }
    Ok(page.present()?)
}

/// The worst wait of each interval, as wide as it lasted.
fn outline(seen: &Latencies) -> impl Iterator<Item = (f64, f64)> {
    seen.series(seen.elapsed / POINTS)
        .into_iter()
        .flat_map(|sample| {
            let height = millis(sample.latency).max(FLOOR);
            [sample.at, sample.at + sample.latency].map(|at| (at.as_secs_f64(), height))
        })
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}
