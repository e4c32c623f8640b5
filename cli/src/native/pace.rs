//! The size of the next page, from how long the last one took.

use std::time::Duration;

use crate::connect::Node;

const SMALLEST: u64 = 8;
/// This many pending entries or keys take the server about a millisecond.
pub const LARGEST: u64 = 1500;
/// What a page may take beyond the network's time.
const ALLOWED: Duration = Duration::from_millis(2);

pub struct Pace(u64);

impl Default for Pace {
    fn default() -> Self {
        Self(SMALLEST)
    }
}

impl Pace {
    /// A busy server answers late too, and so gets smaller pages.
    pub fn next(&mut self, node: &mut Node) -> u64 {
        let (network, slowest) = node.take_latency();
        self.adjust(network, slowest)
    }

    fn adjust(&mut self, network: Duration, slowest: Duration) -> u64 {
        // A long way has jitter in proportion.
        let size = match slowest <= network.saturating_add(network / 2 + ALLOWED) {
            true => self.0 * 3 / 2,
            false => self.0 * 2 / 3,
        };
        self.0 = size.clamp(SMALLEST, LARGEST);
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_follow_the_servers_time_and_not_the_networks() {
        let settled = |network_ms, each_us| {
            let (mut pace, network) = (Pace::default(), Duration::from_millis(network_ms));
            let sizes = (0..40)
                .map(|_| pace.adjust(network, network + Duration::from_micros(pace.0 * each_us)));
            sizes.skip(30).max()
        };
        assert_eq!(settled(0, 1), Some(LARGEST));
        assert_eq!(settled(80, 1), Some(LARGEST));
        assert!((Some(20)..=Some(30)).contains(&settled(0, 100)));
        assert_eq!(settled(0, 5000), Some(SMALLEST));
    }
}
