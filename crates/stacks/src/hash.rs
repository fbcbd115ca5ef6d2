//! The hash that stands for a stack. Stacks with equal hashes are taken to be equal.

use std::hash::Hasher;

use rustc_hash::FxHasher;

/// Adds `word` to `hash`. Both halves of the product are kept, so that every bit of either affects the result.
#[inline(always)]
pub fn add(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

#[inline]
pub fn of_bytes(bytes: &[u8]) -> u64 {
    let mut hasher = FxHasher::default();
    hasher.write(bytes);
    hasher.finish()
}
