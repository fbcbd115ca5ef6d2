//! The decisions on recent requests, so that every thread treats a request alike however its work interleaves. It
//! is a lock-free, set-associative cache. When a set is full, its oldest decision is evicted.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rocm_otel_model::{Export, TraceId};

const WAYS: usize = 8;
const SETS: usize = 8_192;
/// Time is kept in units of 2^30 ns, about a second.
const TICK_BITS: u32 = 30;
/// A trace that lasts longer than this many ticks is not treated as one request, and gets a new decision.
const LIFETIME: u16 = 56;

/// 30 bits of the trace id's hash, 16 of the time, 16 of the weight, whether limited, and whether exported.
#[derive(Clone, Copy)]
struct Entry(u64);

impl Entry {
    fn new(fingerprint: u64, tick: u16, export: Export) -> Self {
        let decision = match export {
            Export::Sampled { weight, limited } => {
                u64::from(weight.to_bits() >> 15) << 2 | u64::from(limited) << 1 | 1
            }
            _ => 0,
        };
        Self(fingerprint << 34 | u64::from(tick) << 18 | decision)
    }

    fn fingerprint(self) -> u64 {
        self.0 >> 34
    }

    /// Another thread's clock reading may be a little ahead, which counts as no age.
    fn age(self, tick: u16) -> u16 {
        match tick.wrapping_sub((self.0 >> 18) as u16) {
            _ if self.0 == 0 => u16::MAX,
            u16::MAX => 0,
            age => age,
        }
    }

    fn export(self) -> Export {
        let weight = f32::from_bits(u32::from((self.0 >> 2) as u16) << 15);
        if self.0 & 1 == 1 { Export::Sampled { weight, limited: self.0 & 2 != 0 } } else { Export::No }
    }
}

pub struct Requests(Box<[[AtomicU64; WAYS]]>);

impl Requests {
    pub fn new() -> Self {
        Self((0..SETS).map(|_| Default::default()).collect())
    }

    /// The decision on a trace, made by `choose` if there is none, and the time until which it holds.
    pub fn decide(&self, trace: TraceId, now: u64, mut choose: impl FnMut() -> Export) -> (Export, u64) {
        let id = u128::from_be_bytes(trace.0);
        let mix = |word: u64| (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = mix(mix(mix((id >> 64) as u64).rotate_left(29) ^ id as u64));
        let (fingerprint, tick) = ((hash >> 34).max(1), (now >> TICK_BITS) as u16);
        let Some(set) = self.0.get((hash >> 20) as usize % SETS) else { return (Export::No, now) };
        loop {
            let entries = set.iter().map(|slot| (slot, Entry(slot.load(Relaxed))));
            let Some((slot, old)) =
                entries.max_by_key(|(_, entry)| (entry.fingerprint() == fingerprint, entry.age(tick)))
            else {
                return (Export::No, now);
            };
            let holds = old.fingerprint() == fingerprint && old.age(tick) < LIFETIME;
            let entry = if holds { old } else { Entry::new(fingerprint, tick, choose()) };
            if holds || slot.compare_exchange(old.0, entry.0, Relaxed, Relaxed).is_ok() {
                return (
                    entry.export(),
                    ((now >> TICK_BITS) + u64::from(LIFETIME - entry.age(tick))) << TICK_BITS,
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEPT: Export = Export::Sampled { weight: 4.0, limited: true };

    #[test]
    fn a_request_keeps_its_decision_among_thousands_of_others_until_it_is_old() {
        let (requests, now) = (Requests::new(), 77 << TICK_BITS);
        let trace = |number: u128| TraceId(number.to_be_bytes());
        let first = |number| if number % 3 == 0 { KEPT } else { Export::No };
        for number in 1..5_000 {
            requests.decide(trace(number), now, || first(number));
        }
        for number in 1..5_000 {
            assert_eq!(
                requests.decide(trace(number), now + (9 << TICK_BITS), || unreachable!()).0,
                first(number)
            );
        }
        let (_, until) = requests.decide(trace(3), now, || unreachable!());
        assert_eq!(requests.decide(trace(3), until - 1, || Export::No).0, KEPT);
        assert_eq!(requests.decide(trace(3), until, || Export::No).0, Export::No);
    }
}
