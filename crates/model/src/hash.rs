//! The hash that ids and sampling decisions are made with. Ranks of different releases must agree on it.

/// SplitMix64's finaliser. It is a permutation, so distinct inputs give distinct ids.
#[inline]
pub fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}
