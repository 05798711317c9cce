//! A run's time, and chores that may take only a share of it.

use std::time::{Duration, Instant};

/// The time of this sitting.
pub struct Clock {
    started: Instant,
    pub paused: Duration,
    pub sampling: Duration,
    pub checkpointing: Duration,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            paused: Duration::ZERO,
            sampling: Duration::ZERO,
            checkpointing: Duration::ZERO,
        }
    }

    /// What `--duration` counts.
    pub fn running(&self) -> Duration {
        self.started.elapsed().saturating_sub(self.paused)
    }

    pub fn aging(&self) -> Duration {
        self.running().saturating_sub(self.sampling)
    }
}

/// Spaces a chore out by a multiple of what it last cost.
pub struct Throttle {
    multiple: u32,
    next: Instant,
}

impl Throttle {
    const LONGEST_WAIT: Duration = Duration::from_secs(60);

    pub fn new(multiple: u32, first_wait: Duration) -> Self {
        Self { multiple, next: Instant::now() + first_wait }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        now >= self.next
    }

    pub fn done(&mut self, cost: Duration) {
        self.next = Instant::now() + (cost * self.multiple).min(Self::LONGEST_WAIT);
    }
}
