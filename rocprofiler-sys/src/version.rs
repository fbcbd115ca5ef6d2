//! The SDK's version number, and the generations of its ABI. The soname does not tell those apart.

use std::fmt;

/// A version of the SDK, which is numbered apart from ROCm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// Versions that share their layouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Generation {
    /// ROCm 6.2.
    V0_4,
    /// ROCm 6.3.
    V0_5,
    /// ROCm 6.4.
    V0_6,
    /// ROCm 7 and later, which only append to what is read here.
    V1,
}

impl Generation {
    /// That of `version`, if its layouts are known.
    pub fn of(version: Version) -> Option<Self> {
        match (version.major, version.minor) {
            (0, 4) => Some(Self::V0_4),
            (0, 5) => Some(Self::V0_5),
            (0, 6) => Some(Self::V0_6),
            (1, _) => Some(Self::V1),
            _ => None,
        }
    }
}
