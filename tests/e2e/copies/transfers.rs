//! Copies and fills agree with what the program asked for, and with the device's ledger.

use std::collections::BTreeSet;

use rocm_otel_harness::differential::Copied;
use rocm_otel_harness::{Hip, Ledger, Operation, Run, Span, on_each_hip};

use crate::trace::checks::{assert_consistent, assert_record_counts_match, program_kernels};
use crate::workload::{Budgeted, with_long_timeouts};

/// The error of converting between the device's clock, the host's clock and wall time.
const TOLERANCE_NS: u64 = 200_000;
const MIB: u64 = 1 << 20;

on_each_hip!(
    every_function_has_its_bytes_direction_and_gpu,
    sampled_copies_are_charged_to_the_gpu_that_makes_them,
    a_copy_that_hip_moves_to_another_gpu_is_reported_without_a_wait_there,
    a_copy_behind_a_kernel_or_in_pieces_has_the_devices_times,
    asking_about_an_address_leaves_the_last_error_alone,
    the_copies_of_a_graph_are_counted_as_it_is_now,
    each_form_of_copy_node_is_counted_through_changes_clones_and_children,
    each_copy_of_a_graph_has_its_own_size_and_direction_whatever_its_record_says,
    a_graph_whose_nodes_are_all_disabled_counts_nothing,
    a_copy_of_virtual_memory_is_charged_to_the_gpu_that_makes_it,
);

fn scenario(hip: &Hip, name: &str) -> Run {
    with_long_timeouts(hip.program("copy_scenarios").run()).arg(name).gpus(2)
}

fn in_order(mut spans: Vec<&Span>) -> Vec<&Span> {
    spans.sort_by_key(|span| span.start);
    spans
}

/// The bytes and the direction of a call or its work, as the program prints them.
fn described(span: &Span) -> (i64, &str) {
    match span.get("rocm.fill.bytes") {
        Some(_) => (span.int("rocm.fill.bytes"), "fill"),
        None => (span.int("rocm.copy.bytes"), span.text("rocm.copy.direction")),
    }
}

fn covers(span: &Span, operation: &Operation, boot: u64) -> bool {
    span.start <= boot + operation.begin + TOLERANCE_NS && boot + operation.end <= span.end + TOLERANCE_NS
}

fn every_function_has_its_bytes_direction_and_gpu(hip: &Hip) {
    let run = scenario(hip, "every_function");
    let (control, traced) = (run.clone().succeed(), run.clone().traced().succeed());
    assert_eq!(traced.stdout, control.stdout);
    let (telemetry, ledger, boot) = (traced.telemetry(), traced.ledger(), Ledger::boot_time());
    assert_record_counts_match(&telemetry);

    let is_transfer = |call: &&Span| call.name.contains("Memcpy") || call.name.contains("Memset");
    let calls = in_order(telemetry.of_type("api").into_iter().filter(is_transfer).collect());
    let succeeded: Vec<_> = calls.iter().filter(|call| call.error.is_none()).collect();
    let names =
        |calls: &mut dyn Iterator<Item = &&Span>| calls.map(|it| it.name.clone()).collect::<BTreeSet<_>>();
    assert_eq!(names(&mut succeeded.iter().copied()), names(&mut calls.iter()), "a function never succeeds");
    let lines: Vec<_> = traced.stdout.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(succeeded.len(), lines.len());

    // The program waits for both GPUs after each call, the current one last.
    let waits = in_order(telemetry.named("hipDeviceSynchronize"));
    let (mut faults, mut never_run) = (Vec::new(), 0);
    let mut by_cpu = Copied::default();
    for (call, line) in succeeded.into_iter().zip(lines) {
        let ((bytes, direction), work) = (described(call), telemetry.children(call));
        let until = waits.iter().filter(|wait| wait.start >= call.end).nth(1).unwrap().end;
        let is_its_own = |it: &&Operation| (call.start..until).contains(&(boot + it.begin));
        let transfers: Vec<_> = ledger.copies.iter().filter(is_its_own).collect();
        let executed = transfers.iter().copied().chain(ledger.kernels.iter().filter(is_its_own));
        let gpus: BTreeSet<_> = executed.map(|it| Some(it.gpu)).collect();
        let moved = transfers.iter().map(|it| it.size as i64).sum::<i64>();
        if work.is_empty() {
            by_cpu.add(Some(0), direction, bytes as u64);
        }
        // HIP 6.3 accepts a copy of rows for a GPU that is no peer, and then does not make it.
        never_run +=
            work.iter().filter(|it| hip.is_before(6, 4) && gpus.is_empty() && it.duration() == 0).count();
        let is_right = format!("{} {bytes} {direction}", call.name) == line
            && work
                .iter()
                .all(|it| described(it).1 == direction && (gpus.is_empty() || gpus.contains(&it.gpu())))
            && match work.is_empty() {
                true => direction == "host_to_host" && gpus.is_empty(),
                false => work.iter().map(|it| described(it).0).sum::<i64>() == bytes,
            }
            // Between GPUs that are no peers, HIP copies through the host.
            && (transfers.is_empty() || gpus.len() > 1 || moved == bytes);
        if !is_right {
            let work: Vec<_> = work.iter().map(|it| (described(it), it.gpu())).collect();
            faults
                .push(format!("{line}: {bytes} {direction}, {work:?}; the device moved {moved} on {gpus:?}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(telemetry.total("rocm.otel.repairs", &[]), never_run as f64);
    let counted = Copied::of_metrics(&telemetry);
    assert_eq!(counted, Copied::of_spans(&telemetry).and(by_cpu));
    assert_eq!(Copied::of_metrics(&run.traced().detail("metrics").succeed().telemetry()), counted);
}

fn copied(items: &[(u32, &str, u64)]) -> Copied {
    let mut copied = Copied::default();
    items.iter().for_each(|&(gpu, direction, bytes)| copied.add(Some(gpu), direction, bytes));
    copied
}

fn sampled_copies_are_charged_to_the_gpu_that_makes_them(hip: &Hip) {
    let telemetry = scenario(hip, "hot_loop").traced().budget(0, 0).succeed().telemetry();
    let wanted = copied(&[(1, "host_to_device", 3_000_000), (0, "device_to_host", 2_000_000)]);
    assert_eq!(Copied::of_metrics(&telemetry), wanted);
    assert_eq!(telemetry.record_counts().outcomes("copy"), [0, 0, 2_000, 0]);
}

fn a_copy_that_hip_moves_to_another_gpu_is_reported_without_a_wait_there(hip: &Hip) {
    let mut running = scenario(hip, "moved_and_idle").traced().spawn();
    running.expect_line("resting");
    running.wait_until(|telemetry| telemetry.of_type("copy").len() == 6);
    running.send_line("");
    let finished = running.succeed();
    let (telemetry, wanted) = (finished.telemetry(), copied(&[(1, "host_to_device", 6 * MIB)]));
    assert_consistent(&telemetry);
    assert_eq!([&Copied::of_spans(&telemetry), &Copied::of_metrics(&telemetry)], [&wanted; 2]);
    assert_eq!(finished.ledger().copies.iter().filter(|it| (it.gpu, it.size) == (1, MIB)).count(), 6);
}

fn a_copy_behind_a_kernel_or_in_pieces_has_the_devices_times(hip: &Hip) {
    let finished = scenario(hip, "long_copies").traced().succeed();
    let (telemetry, ledger, boot) = (finished.telemetry(), finished.ledger(), Ledger::boot_time());
    assert_consistent(&telemetry);
    let spans = in_order(telemetry.of_type("copy"));
    assert_eq!(spans.len(), 6);
    assert!(spans.iter().all(|span| span.duration() > 0), "{spans:?}");
    assert!(spans.is_sorted_by(|one, next| one.end <= next.start + TOLERANCE_NS), "{spans:?}");
    let pieces: Vec<_> = ledger.copies.iter().filter(|piece| piece.size >= MIB).collect();
    assert!(pieces.len() > spans.len() || hip.is_before(6, 4), "{pieces:?}");
    for piece in pieces {
        let times: Vec<_> = spans.iter().map(|span| (span.start - boot, span.end - boot)).collect();
        assert!(spans.iter().any(|span| covers(span, piece, boot)), "{piece:?} is in none of {times:?}");
    }
}

fn asking_about_an_address_leaves_the_last_error_alone(hip: &Hip) {
    let run = scenario(hip, "variable_after_failure");
    let (control, traced) = (run.clone().succeed(), run.traced().succeed());
    assert_eq!(traced.stdout, control.stdout);
    assert_eq!(Copied::of_metrics(&traced.telemetry()), copied(&[(1, "host_to_device", 4 * 1024)]));
}

fn the_copies_of_a_graph_are_counted_as_it_is_now(hip: &Hip) {
    let of_replays = |replays: u64| {
        let each = [("host_to_device", 307_100), ("device_to_device", 5_641), ("device_to_host", 200_008)];
        copied(&each.map(|(direction, bytes)| (0, direction, 3 * replays * bytes)))
    };
    let run = |replays: &str| scenario(hip, "graph").arg(replays).traced();
    let telemetry = run("3").succeed().telemetry();
    assert_eq!(
        [Copied::of_spans(&telemetry), Copied::of_metrics(&telemetry)],
        [of_replays(3), of_replays(3)]
    );
    assert_consistent(&telemetry);
    assert_eq!(Copied::of_metrics(&run("300").budget(0, 0).succeed().telemetry()), of_replays(300));
}

fn each_form_of_copy_node_is_counted_through_changes_clones_and_children(hip: &Hip) {
    let wanted = copied(&[
        (0, "host_to_device", 2 * (10 + 1_000 + 10 + 100_000 + 10_000 + 10)),
        (0, "device_to_device", 2 * 5 * 100),
        (0, "device_to_host", 2 * (5 * 1_000 + 4 * 10_000)),
    ]);
    for detail in ["all", "metrics"] {
        let telemetry = scenario(hip, "graph_nodes").traced().detail(detail).succeed().telemetry();
        assert_eq!(Copied::of_metrics(&telemetry), wanted, "under {detail}");
        assert_eq!(telemetry.total("rocm.otel.repairs", &[]), 0.0, "under {detail}");
        assert_eq!(telemetry.record_counts().total("lost"), 0, "under {detail}");
    }
}

fn each_copy_of_a_graph_has_its_own_size_and_direction_whatever_its_record_says(hip: &Hip) {
    let run = scenario(hip, "graph_labels");
    run.clone().succeed();
    let run = run.traced().succeed();
    let (telemetry, ledger) = (run.telemetry(), run.ledger());
    let spans = telemetry.of_type("copy");
    let (up, within, down) = ("host_to_device", "device_to_device", "device_to_host");
    let each = [
        (102_400, down),
        (200_000, down),
        (300_003, up),
        (400_000, down),
        (600_000, down),
        (1_000_002, within),
        (4_000_001, up),
    ];
    let mut found: Vec<_> = spans.iter().map(|span| described(span)).collect();
    found.sort_unstable();
    assert_eq!(found, each.map(|copy| [copy; 2]).concat());
    // The spans of the branches end in the same order as the engines' copies, unless they have each other's sizes.
    // Later releases make these copies with kernels, which the ledger does not tell apart.
    let is_of_branch = |bytes: u64| bytes.is_multiple_of(200_000) && hip.is_before(6, 4);
    let ended = |mut copies: Vec<(u64, u64)>| {
        copies.sort_unstable();
        copies.into_iter().map(|(_, bytes)| bytes).filter(|bytes| is_of_branch(*bytes)).collect::<Vec<_>>()
    };
    assert_eq!(
        ended(spans.iter().map(|span| (span.end, described(span).0 as u64)).collect()),
        ended(ledger.copies.iter().map(|copy| (copy.end, copy.size)).collect())
    );
}

fn a_graph_whose_nodes_are_all_disabled_counts_nothing(hip: &Hip) {
    let run = scenario(hip, "graph_disabled").traced().succeed();
    let telemetry = run.telemetry();
    assert_eq!(telemetry.named("hipGraphLaunch").len(), 2);
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), program_kernels(&run.ledger()).len() as f64);
    assert_eq!(Copied::of_metrics(&telemetry), Copied::default());
    assert_eq!(
        (telemetry.total("rocm.otel.repairs", &[]), telemetry.record_counts().total("lost")),
        (0.0, 0)
    );
}

/// A span's GPU is the one in HIP's own record.
fn a_copy_of_virtual_memory_is_charged_to_the_gpu_that_makes_it(hip: &Hip) {
    let telemetry = scenario(hip, "virtual_memory").traced().succeed().telemetry();
    assert_eq!(telemetry.total("rocm.copy.io", &[("rocm.copy.direction", "device_to_device")]), 15_000.0);
    assert_eq!(Copied::of_metrics(&telemetry), Copied::of_spans(&telemetry));
}
