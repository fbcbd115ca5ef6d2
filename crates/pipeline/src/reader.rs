//! The two readers of the metrics, each of which has its own interval.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    Files,
    Endpoint,
}

/// A value for each [`Reader`].
#[derive(Clone, Copy, Default)]
pub(crate) struct PerReader<T> {
    pub(crate) files: T,
    pub(crate) endpoint: T,
}

impl<T> PerReader<T> {
    pub(crate) fn of(&mut self, reader: Reader) -> &mut T {
        match reader {
            Reader::Files => &mut self.files,
            Reader::Endpoint => &mut self.endpoint,
        }
    }
}
