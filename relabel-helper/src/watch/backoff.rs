//! Exponential backoff, for repeated repairs and repeated looks at a troubled pod.

use std::time::{Duration, Instant};

const FIRST: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub delay: Duration,
    pub until: Instant,
}

impl Backoff {
    /// The wait that follows an attempt at `now`: twice the `previous` one, but at most `longest`.
    pub fn after(previous: Option<Self>, longest: Duration, now: Instant) -> Self {
        let delay = previous.map_or(FIRST, |previous| previous.delay * 2).min(longest);
        Self { delay, until: now + delay }
    }

    pub fn has_grown(self) -> bool {
        self.delay > FIRST
    }
}

#[test]
fn the_delay_doubles_up_to_its_limit() {
    let next = |previous| Some(Backoff::after(previous, Duration::from_secs(10), Instant::now()));
    let waits = std::iter::successors(next(None), |&previous| next(Some(previous)));
    assert_eq!(
        waits.take(5).map(|wait| wait.delay.as_secs()).collect::<Vec<_>>(),
        [2, 4, 8, 10, 10]
    );
}
