//! The real HIP runs on the virtual GPU, and the ledger says what the program did. No tracer is loaded.

use rocm_otel_harness::{Hip, Ledger, Operation, Run, on_each_hip};

use crate::trace::checks::{BLOCK_SIZE, program_kernels};

fn scenario(hip: &Hip, name: &str) -> Run {
    hip.program("device_scenarios").run().arg(name)
}

fn blocks(ledger: &Ledger) -> Vec<u64> {
    program_kernels(ledger).into_iter().map(|kernel| kernel.size / BLOCK_SIZE).collect()
}

on_each_hip! {
    fn a_program_runs_on_its_release_as_itself_and_can_start_the_machines_programs(hip: &Hip) {
        let release = hip.version;
        let path = hip.program("device_scenarios").path;
        assert_eq!(scenario(hip, "identity").succeed().stdout, format!("{release}\n{}\nchild\n", path.display()));
    }

    fn every_kind_of_launch_runs_once_and_in_order(hip: &Hip) {
        let run = scenario(hip, "every_launch").succeed();
        let ledger = run.ledger();
        assert_eq!(blocks(&ledger), [1001, 1002, 1003, 1004, 1005, 2001, 2002, 2003, 2004, 2005, 3001, 3002]);
        assert!(ledger.kernels.iter().all(|kernel| kernel.pid == run.pid));
    }

    fn a_kernel_runs_on_the_current_device(hip: &Hip) {
        let ledger = scenario(hip, "every_gpu").gpus(3).succeed().ledger();
        let ran: Vec<_> = program_kernels(&ledger).into_iter().map(|kernel| (kernel.gpu, kernel.size / BLOCK_SIZE)).collect();
        assert_eq!(ran, [(0, 1001), (1, 1002), (2, 1003)]);
    }

    fn the_ledger_names_the_physical_gpu_when_others_are_hidden(hip: &Hip) {
        for variable in ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"] {
            let ledger = scenario(hip, "every_gpu").gpus(3).env(variable, "2").succeed().ledger();
            assert_eq!(program_kernels(&ledger).into_iter().map(|kernel| kernel.gpu).collect::<Vec<_>>(), [2], "{variable}");
        }
    }

    fn a_graph_runs_its_kernels_at_each_replay_and_not_at_capture(hip: &Hip) {
        assert_eq!(blocks(&scenario(hip, "graph").succeed().ledger()), [1001, 1002].repeat(3));
    }

    fn a_kernel_takes_its_set_time_by_the_ledger_and_by_hips_events(hip: &Hip) {
        let run = scenario(hip, "timed").kernel_time(2_000_000, 50_000).succeed();
        let wanted = 2_000_000 + 1001 * BLOCK_SIZE * 50;
        assert_eq!(program_kernels(&run.ledger()).into_iter().map(Operation::duration).collect::<Vec<_>>(), [wanted]);
        let measured = run.stdout.trim().parse::<f64>().unwrap() * 1e6;
        // There is no upper bound: HIP 7.2 stamps the first event with a marker ahead of the launch.
        assert!(measured > wanted as f64 * 0.999, "HIP measured {measured} ns, not {wanted}");
    }

    fn large_copies_move_their_data(hip: &Hip) {
        let ledger = scenario(hip, "round_trip").succeed().ledger();
        let large = ledger.copies.iter().filter(|copy| copy.size >= 1 << 20);
        assert_eq!(large.map(|copy| copy.size).sum::<u64>(), 2 * (4 << 20));
    }

    fn pools_pitches_and_symbols_work_and_memory_is_finite(hip: &Hip) {
        // The program checks each call's status.
        scenario(hip, "other_memory").succeed();
    }

    fn virtual_memory_keeps_its_data_at_a_new_address(hip: &Hip) {
        // The program compares the data.
        hip.program("virtual_memory").run().arg("remapped").succeed();
    }

    fn virtual_memory_that_is_released_lasts_until_it_is_unmapped(hip: &Hip) {
        assert_eq!(hip.program("virtual_memory").run().arg("released_while_mapped").succeed().stdout, "1 2 1 0 ");
    }

    fn a_copy_of_rows_moves_its_data_and_is_in_the_ledger(hip: &Hip) {
        let ledger = hip.program("virtual_memory").run().arg("rows").succeed().ledger();
        assert_eq!(ledger.copies.iter().filter(|copy| copy.size == 1 << 20).count(), 2, "{:?}", ledger.copies);
    }

    fn memory_from_a_pool_holds_data(hip: &Hip) {
        hip.program("virtual_memory").run().arg("pooled").succeed();
    }

    fn the_ledger_is_current_while_the_program_runs(hip: &Hip) {
        let mut program = scenario(hip, "on_request").spawn();
        program.expect_line("ready");
        assert_eq!(blocks(&program.ledger()), [0; 0]);
        program.send_commands(&["1234"]);
        assert_eq!(blocks(&program.ledger()), [1234]);
        program.succeed();
    }

    fn hip_can_be_opened_late(hip: &Hip) {
        assert_eq!(blocks(&hip.unlinked_program("opened_late").run().succeed().ledger()), [1001]);
    }
}
