//! Showing a job's progress until it ends.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, anyhow};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::Job;
use crate::bytes::safe;
use crate::connect::Node;
use crate::output::note;
use crate::prompt::on_interrupt;

/// Asking, unlike `STREAM.JOB WAIT`, works on a server that has reached `max-waiters`.
const ASK_EVERY: Duration = Duration::from_millis(100);

/// It is drawn only on a terminal.
pub fn progress_bar() -> Result<ProgressBar> {
    let style =
        ProgressStyle::with_template("[{bar:30}] {percent}%  {human_pos}/{human_len}  {msg}")?;
    Ok(ProgressBar::new(0).with_style(style.progress_chars("=> ")))
}

pub fn show(bar: &ProgressBar, job: &Job) {
    let examined = job.record().number("examined").unwrap_or(0);
    bar.set_length(job.record().number("total").unwrap_or(0).max(examined));
    bar.set_position(examined);
    bar.set_message(safe(&job.time_left()));
}

/// `farewell` is for Ctrl-C.
pub fn follow(
    node: &mut Node,
    mut job: Job,
    farewell: impl FnOnce() + Send + 'static,
) -> Result<Job> {
    let bar = progress_bar()?;
    let shared = bar.clone();
    on_interrupt(move || {
        shared.set_draw_target(ProgressDrawTarget::hidden());
        farewell();
    });
    while !job.has_ended() {
        show(&bar, &job);
        sleep(ASK_EVERY);
        job = job.send(node, "INFO")?;
    }
    bar.finish_and_clear();
    Ok(job)
}

/// For a job that changes data, and so is never stopped by this program's end.
pub fn watch(node: &mut Node, job: Job) -> Result<Job> {
    let id = job.id();
    let how_to = format!(
        "With the same connection options:\n  safestream jobs watch {id}\n  safestream jobs cancel {id}"
    );
    let goes_on = format!(
        "\nJob {id} goes on at {} without this program. {how_to}",
        job.node
    );
    follow(node, job, || note(goes_on)).map_err(|error| {
        anyhow!("{error}\nJob {id} was not stopped, and carries on after a restart or a failover. {how_to}")
    })
}
