//! What a survey is asked for, and how much it may read.

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub stuck_after_ms: u64,
    /// How many consumers to describe.
    pub consumers: usize,
}

impl Options {
    pub const DEFAULT: Options = Options {
        stuck_after_ms: safestream_common::diagnosis::STUCK_AFTER_MS,
        consumers: 10,
    };
    pub const WITHOUT_CONSUMERS: Options = Options {
        consumers: 0,
        ..Self::DEFAULT
    };
}

#[derive(Clone, Copy, Debug)]
pub struct Effort {
    /// A list up to this long is read, not sampled.
    pub read_whole: u64,
    pub strata: usize,
    pub draws: usize,
    /// The most consumers that are listed. The `max-consumers` setting can lower it.
    pub consumers: u64,
    pub entries_counted: u64,
    pub dead_letters_read: u64,
    /// The limit on reading pending rows, and again on looking up their entries.
    pub work: u64,
    /// A sample is trusted while its own estimate of the total is within this factor of the truth.
    pub tolerance: f64,
}

impl Effort {
    /// For a command: a few milliseconds at most.
    pub const FULL: Effort = Effort {
        read_whole: 2000,
        strata: 192,
        draws: 300,
        consumers: u64::MAX,
        entries_counted: 10_000,
        dead_letters_read: 500,
        work: 2 << 20,
        tolerance: 1.2,
    };
    /// For the background: within a slice.
    pub const LIGHT: Effort = Effort {
        read_whole: 200,
        strata: 24,
        draws: 40,
        consumers: 1000,
        entries_counted: 1000,
        dead_letters_read: 100,
        work: 512 << 10,
        tolerance: 1.5,
    };
    /// For `STREAM.AUDIT`: light, but it lists as many consumers as allowed, so that it finds a
    /// leak of consumer names.
    pub const AUDIT: Effort = Effort {
        consumers: u64::MAX,
        ..Self::LIGHT
    };

    /// About as many rows as its sample reads.
    pub fn sampled_rows(self) -> usize {
        self.strata * 20 + self.draws * 3
    }
}
