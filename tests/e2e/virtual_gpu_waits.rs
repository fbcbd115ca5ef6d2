//! Kernels on the virtual GPU can stall, and RCCL's wait for their peers. No tracer is loaded.

use std::time::Duration;

use rocm_otel_harness::{Hip, Ledger, Operation, Rccl, on_each_hip};

use crate::trace::checks::BLOCK_SIZE;

const STALLED_BLOCKS: u32 = 2001;
const KERNEL_NS: u64 = 1000;

fn with_blocks(ledger: &Ledger, blocks: u32) -> Vec<Operation> {
    ledger.kernels.iter().copied().filter(|kernel| kernel.size == u64::from(blocks) * BLOCK_SIZE).collect()
}

/// RCCL's kernels on GPU 0 and GPU 1, in pairs.
fn pairs(ledger: &Ledger) -> Vec<(Operation, Operation)> {
    let on = |gpu| ledger.collectives.iter().copied().filter(move |kernel| kernel.gpu == gpu);
    on(0).zip(on(1)).collect()
}

#[track_caller]
fn assert_end_after_the_last_begins((first, second): (Operation, Operation)) {
    assert_eq!([first.end, second.end], [first.begin.max(second.begin) + KERNEL_NS; 2]);
}

on_each_hip!(a_stalled_kernel_holds_up_only_its_own_queue_until_it_is_released);

fn a_stalled_kernel_holds_up_only_its_own_queue_until_it_is_released(hip: &Hip) {
    let mut program =
        hip.program("device_scenarios").run().arg("stall").gpus(2).stall(STALLED_BLOCKS).spawn();
    program.expect_line("stalled");
    let ledger = program.ledger();
    let others = with_blocks(&ledger, 1001);
    assert_eq!(others.iter().map(|kernel| kernel.gpu).collect::<Vec<_>>(), [0, 1]);
    assert_eq!([STALLED_BLOCKS, 3001].map(|blocks| with_blocks(&ledger, blocks).len()), [0, 0]);

    program.release();
    program.send_line("");
    let ledger = program.succeed().ledger();
    let (stalled, behind) = (with_blocks(&ledger, STALLED_BLOCKS)[0], with_blocks(&ledger, 3001)[0]);
    assert!(stalled.begin < others[1].begin && others[1].end < stalled.end && stalled.end <= behind.begin);
}

#[test]
fn a_late_process_makes_its_peers_kernel_long_and_both_end_together() {
    Rccl::test(|rccl| {
        let mut program = rccl.linked("rccl_scenarios").arg("late_process").spawn();
        let mut lines = [program.read_line(), program.read_line()];
        lines.sort();
        assert_eq!(lines, ["late", "waiting"]);
        std::thread::sleep(Duration::from_millis(500));
        assert_eq!(program.ledger().collectives.len(), 4, "rank 0's third kernel has ended alone");
        program.send_line("");

        let pairs = pairs(&program.succeed().ledger());
        assert_eq!(pairs.len(), 3);
        pairs.iter().copied().for_each(assert_end_after_the_last_begins);
        let (early, late) = pairs[2];
        assert!(early.pid != late.pid && early.begin < late.begin && late.duration() == KERNEL_NS);
    });
}

#[test]
fn in_one_process_a_collective_and_a_receive_wait_for_their_peer_or_for_an_abort() {
    Rccl::test(|rccl| {
        // The program checks that rank 0 waits each time, while other streams go on.
        let ledger =
            rccl.opened("rccl_scenarios").arg("late_stream").stall(STALLED_BLOCKS).succeed().ledger();
        let (pairs, stalls) = (pairs(&ledger), with_blocks(&ledger, STALLED_BLOCKS));
        assert_eq!((pairs.len(), ledger.collectives.len(), stalls.len()), (4, 9, 2));
        for (&(early, late), stall) in [&pairs[1], &pairs[3]].into_iter().zip(stalls) {
            assert_end_after_the_last_begins((early, late));
            assert!(early.begin < stall.end && stall.end <= late.begin);
        }
    });
}

#[test]
fn python_reaches_rccl_through_ctypes() {
    Rccl::test(|rccl| {
        let Some(script) = rccl.script("rccl_ctypes") else { return };
        let pairs = pairs(&script.args(["processes", "5"]).succeed().ledger());
        assert_eq!(pairs.len(), 5);
        pairs.into_iter().for_each(assert_end_after_the_last_begins);
    });
}
