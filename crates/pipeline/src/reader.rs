//! The two readers of the metrics, each of which has its own interval.

#[derive(Clone, Copy, Debug, PartialEq, Eq, enum_map::Enum)]
pub(crate) enum Reader {
    Files,
    Endpoint,
}

pub(crate) type PerReader<T> = enum_map::EnumMap<Reader, T>;
