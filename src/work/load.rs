//! How much the clients want the main thread, judged from the gaps between slices.

use crate::base::settings;
use crate::host::Host;
use std::time::{Duration, Instant};

/// What a command counts for beyond the server's time on it. A client that waits for each reply
/// keeps the server idle most of the time, and still loses every moment that a slice takes.
const ROUND_TRIP: Duration = Duration::from_micros(500);
const HALF_LIFE: Duration = Duration::from_millis(20);
const MOST_GAPS_FILLED: u32 = 4;

#[derive(Default)]
pub struct Load {
    /// Of recent gaps, in seconds: their length, and how much of it the clients wanted.
    gaps: f64,
    wanted: f64,
    last_gap_ended: Option<Instant>,
    /// When the current gap began, also in the thread's CPU time.
    gap_began: Option<(Instant, Duration)>,
}

impl Load {
    /// At the end of a tick that has left work to do.
    pub fn begin_gap(&mut self, host: &dyn Host) {
        host.start_counting_commands();
        self.gap_began = Some((host.now(), host.thread_cpu_time()));
    }

    /// At the start of every tick.
    pub fn end_gap(&mut self, host: &dyn Host) {
        let Some((began, cpu_before)) = self.gap_began.take() else {
            return;
        };
        let (commands, now) = (host.stop_counting_commands(), host.now());
        // Without a command, the thread's time went to the module's own timer and replication.
        let wanted = match commands {
            0 => Duration::ZERO,
            _ => ROUND_TRIP * commands + host.thread_cpu_time().saturating_sub(cpu_before),
        };
        let age = now - self.last_gap_ended.replace(now).unwrap_or(now);
        let kept = 0.5_f64.powf(age.div_duration_f64(HALF_LIFE));
        self.gaps = self.gaps * kept + (now - began).as_secs_f64();
        // A busy gap makes up for a few in which the client was held up, but a burst is soon forgotten.
        let most = (now - began + settings::slice()) * MOST_GAPS_FILLED;
        self.wanted = self.wanted * kept + wanted.min(most).as_secs_f64();
    }

    /// The part of a slice that counts as taken from the clients: nothing on an idle server, and all
    /// of it from about 2,000 commands a second. The cube spares a light load.
    pub fn taken_from_clients(&self, slice: Duration) -> Duration {
        let pressure = (self.wanted / self.gaps.max(f64::MIN_POSITIVE)).min(1.0);
        slice.mul_f64(pressure.powi(3))
    }
}
