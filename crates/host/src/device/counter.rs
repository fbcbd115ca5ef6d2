//! Follows the device's counters, which began before this process and start again at a reset.

/// How far a counter has gone since its first reading.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counter {
    last: Option<u64>,
    total: u64,
    paused: bool,
}

impl Counter {
    /// Leaves out what the device counts up to the next reading.
    pub fn pause(&mut self) {
        self.paused = self.last.is_some();
    }

    /// Takes a reading, if there is one, and gives the total, once there has been one.
    pub fn advance(&mut self, reading: Option<u64>) -> Option<u64> {
        if let (Some(last), Some(now)) = (self.last, reading)
            && !std::mem::take(&mut self.paused)
        {
            // A fall to near zero is a reset or a wrap, at a width that the firmware doesn't state. A slight
            // step back is neither: treating it as one would count the device's whole past again.
            let gained = now.checked_sub(last).unwrap_or(if now <= last / 2 { now } else { 0 });
            self.total = self.total.saturating_add(gained);
        }
        self.last = reading.or(self.last);
        self.last.map(|_| self.total)
    }
}

/// The share of the firmware's ticks between two readings that a throttler was active in. A reading is
/// the count of all ticks, and of those throttled; both wrap at 32 bits.
pub fn share(before: (u64, u64), now: (u64, u64)) -> Option<f64> {
    let (ticks, throttled) = (now.0.wrapping_sub(before.0) as u32, now.1.wrapping_sub(before.1) as u32);
    // Half the range is weeks, so a longer way round is a reset.
    let plausible = (1..u32::MAX / 2).contains(&ticks) && throttled <= ticks;
    plausible.then(|| f64::from(throttled) / f64::from(ticks))
}
