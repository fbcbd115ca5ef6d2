//! Reads from a dispatch of RCCL 2.27's kernel whom it would wait for. The layouts are those of its `device.h`.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU32;

use crate::driver::memory::Memory;

/// `ncclDevCommAndChannels` has the channels this far behind the communicator that points at them.
const CHANNELS_OFFSET: u64 = 128;
const STORED_IN_ARGUMENTS: u8 = 0;

/// `ncclDevKernelArgs`. The first batch of each workgroup follows.
#[repr(C, align(16))]
struct Arguments {
    communicator: u64,
    channels: [u64; 2],
    storage: u8,
    work_mask: u32,
    work_buffer: u64,
}

/// `ncclDevWorkBatch`.
#[repr(C)]
struct Batch {
    /// The distance to the channel's next batch in 14 bits, one more bit, then the kind of work in 2.
    flags: u32,
    first_offset: u32,
    members: u64,
}

/// `ncclDevWorkP2p`.
#[repr(C)]
struct Transfer {
    buffers_and_sizes: [u64; 4],
    send_rank: u32,
    receive_rank: u32,
    counts: [u64; 2],
    channel_range: [u8; 2],
    send_channels: u8,
    receive_channels: u8,
}

/// The start of `ncclDevComm`.
#[repr(C)]
struct Communicator {
    rank: u32,
    size: u32,
    other: [u64; 5],
    abort_flag: u64,
    channels: u64,
}

const _: () = assert!(size_of::<Arguments>() == 48 && size_of::<Transfer>() == 64);

/// What one rank's kernel does.
pub struct Work {
    pub rank: usize,
    pub size: usize,
    /// Set by `ncclCommAbort`.
    pub aborted: &'static AtomicU32,
    pub has_collective: bool,
    pub sends_to: Vec<usize>,
    pub receives_from: Vec<usize>,
}

/// `None` for another kernel. Code never reaches the device, so RCCL's is known by its first argument.
///
/// # Safety
/// `packet` is a valid dispatch, and RCCL's if it passes a communicator. That outlives the result, as it
/// does the kernel.
pub unsafe fn read(packet: &[u64; 8], memory: &Memory) -> Option<Work> {
    let (workgroup_x, grid_x) = ((packet[0] >> 32) as u16, (packet[1] >> 32) as u32);
    let address = packet[5];
    // SAFETY: the caller's promise. What `find` has not checked, RCCL's own kernel reads as the same type.
    unsafe {
        let arguments = &*memory.find::<Arguments>(address)?;
        let communicator = memory.find::<Communicator>(arguments.communicator)?.read_volatile();
        if communicator.channels != arguments.communicator + CHANNELS_OFFSET {
            return None;
        }
        let mut work = Work {
            rank: communicator.rank as usize,
            size: communicator.size as usize,
            aborted: memory.translate::<AtomicU32>(communicator.abort_flag).as_ref()?,
            has_collective: false,
            sends_to: Vec::new(),
            receives_from: Vec::new(),
        };

        // A transfer that is spread over channels is in a batch of each.
        let mut transfers = BTreeSet::new();
        let batches = memory.translate::<Batch>(address + size_of::<Arguments>() as u64);
        for mut index in 0..grid_x.checked_div(workgroup_x.into())? as usize {
            loop {
                let batch = &*batches.add(index);
                if batch.flags >> 15 & 3 == 0 {
                    let members = (0..64).filter(|member| batch.members >> member & 1 == 1);
                    transfers.extend(members.map(|n| batch.first_offset + n * size_of::<Transfer>() as u32));
                } else {
                    work.has_collective = true;
                }
                match batch.flags & 0x3fff {
                    0 => break,
                    jump => index += jump as usize,
                }
            }
        }
        let base = if arguments.storage == STORED_IN_ARGUMENTS { address } else { arguments.work_buffer };
        for offset in transfers {
            let transfer = &*memory.translate::<Transfer>(base + u64::from(offset & arguments.work_mask));
            work.sends_to.extend((transfer.send_channels > 0).then_some(transfer.send_rank as usize));
            work.receives_from
                .extend((transfer.receive_channels > 0).then_some(transfer.receive_rank as usize));
        }
        Some(work)
    }
}
