//! What Linux says about the machine that the run is on.

use std::fs;

pub fn available_memory() -> u64 {
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let line = meminfo
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:"));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    kib.expect("/proc/meminfo has MemAvailable") * 1024
}

/// Clock ticks of all cores since they started.
#[derive(Clone, Copy)]
pub struct CoreTime {
    /// Those in which a core had work.
    wanted: u64,
    /// Those of them that a virtual machine's host gave to others.
    stolen: u64,
}

impl CoreTime {
    pub fn now() -> Self {
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        let words = stat.split_whitespace().skip(1);
        let ticks: Vec<u64> = words.map_while(|word| word.parse().ok()).collect();
        let [user, nice, system, _idle, _iowait, irq, softirq, stolen, ..] = ticks[..] else {
            panic!("/proc/stat has the cores' times");
        };
        Self {
            wanted: user + nice + system + irq + softirq + stolen,
            stolen,
        }
    }

    pub fn stolen_share_since(self, start: Self) -> f64 {
        (self.stolen - start.stolen) as f64 / (self.wanted - start.wanted).max(1) as f64
    }
}
