//! The end of a call that copies: its bytes, counted by direction and GPU.

use rocm_otel_model::{BatchItem, BatchKey, CounterKey, Device, Record, Work};

use super::{Calls, Returning};
use crate::channel::Producer;
use crate::domains::hip::arguments::direction;
use crate::domains::hip::copies::{Copied, LocatedCopy};
use crate::domains::hip::thread::suppressed;

impl Calls {
    /// Counts the copies of a call, and returns their total. Returns `None` if the call failed or was captured into a
    /// graph, or its arguments can't be read.
    #[inline(never)]
    pub(super) fn exit_copy(&mut self, producer: &mut Producer, call: &Returning) -> Option<Copied> {
        let Returning { hip, function, data, queries, ref frame, .. } = *call;
        let (handle, device) = (call.handle.filter(|_| call.succeeded)?, call.stream?.device);
        // SAFETY: `data` is that of the returning call, which has succeeded.
        let copies = unsafe { function.abi.copies(data) }?;
        let is_batch = copies.clone().nth(1).is_some();
        let (mut total, mut items) = (None::<Copied>, Vec::new());
        // SAFETY: this thread is still in that call.
        suppressed(|| unsafe {
            let has_queued = queries.kernels + queries.copies > 0;
            // The null stream may stand for the thread's own, which can be captured.
            if !has_queued && handle == 0 && hip.streams.any_capturing() && !function.abi.blocks() {
                return;
            }
            let is_captured = !has_queued && hip.is_captured(handle);
            for copy in copies {
                let mut copy = LocatedCopy::of(hip, copy, device);
                // A captured copy counts when its graph is replayed. One that has made no node counts here only if the
                // CPU has made it at once.
                if is_captured
                    && (copy.bytes == Some(0)
                        || hip.track_captured_copy(handle, copy)
                        || copy.on(hip, device).is_queued)
                {
                    continue;
                }
                if !has_queued && copy.may_be_skipped() {
                    copy = LocatedCopy { bytes: Some(0), ..LocatedCopy::default() };
                }
                let copied = copy.on(hip, device);
                let (direction, gpu) = (copied.direction.map(direction), Device::Ordinal(copied.gpu));
                if let Some(bytes @ 1..) = copied.bytes {
                    self.count(hip, producer, CounterKey::CopiedBytes(direction, gpu), bytes);
                }
                if is_batch && copied.is_queued && frame.weight > 0 {
                    let work = Work::Copy { bytes: copied.bytes, direction };
                    items.push(BatchItem { work, key: BatchKey::Device(gpu) });
                }
                total = Some(total.map_or(copied, |total| total.and(copied, device)));
            }
        });
        // Up to 7.2 each copy of a batch is a command with a record of its own.
        if !items.is_empty() && items.len() == queries.copies as usize {
            producer.send(Record::Batch(frame.id, items));
        }
        total
    }
}
