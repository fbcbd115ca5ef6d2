//! What each kind of record becomes.

use rocm_otel_model::SECOND;
use serde_json::json;

use crate::support::{EPOCH, Folder, Output, import, points};
use crate::synthetic::{HIP, HSA, MARKER, Run, SECRET};

/// From the two formats that hold everything.
fn imports(run: &Run) -> [Output; 2] {
    [Folder::with("a", run.json()).import(), Folder::with("a", run.rocpd("")).import()]
}

#[test]
fn work_is_a_child_of_whatever_launched_it() {
    let mut run = Run::new(40);
    run.region(MARKER, "step", |run| {
        run.region(HIP, "hipLaunchKernel", |run| {
            _ = run.region(HSA, "hsa_signal_store", |run| _ = run.kernel("nested()"))
        });
        run.kernel("ranged()");
        run.mark("halfway");
    });
    run.kernel("stray()");
    // It runs while this range is open, and was launched before.
    run.region(MARKER, "later", |run| run.now += SECOND / 10);
    for output in imports(&run) {
        let paths = ["nested", "ranged", "stray"].map(|name| output.path(output.only(name)));
        assert_eq!(
            paths,
            [
                "gpu activity > step > hipLaunchKernel > hsa_signal_store > nested",
                "gpu activity > step > ranged",
                "gpu activity > stray"
            ]
        );
        assert_eq!(output.only("step").marks, ["halfway"]);
        assert_eq!(output.only("hipLaunchKernel").get("rocm.kernel.short_name"), "nested");
        assert_eq!(output.only("hsa_signal_store").get("rocm.api.domain"), "hsa");
        let keys = [
            "service.name",
            "host.name",
            "process.pid",
            "hw.id",
            "hw.model",
            "rocm.kernel.grid_shape",
            "rocm.stream.id",
        ];
        let due =
            ["rocprofv3-gpu", "node7", "40", "PCI-0000:41:00.0", "AMD Instinct MI300X", "4096x2x1", "2"];
        assert_eq!(keys.map(|key| output.only("stray").get(key)), due);
    }
}

#[test]
fn a_kernel_that_runs_long_after_its_launch_keeps_its_times_and_its_parent() {
    let mut run = Run::new(40);
    run.launch("late()");
    (run.kernels[0].when.start, run.kernels[0].when.end) = (run.now + 100 * SECOND, run.now + 400 * SECOND);
    for output in imports(&run) {
        let kernel = output.only("late");
        assert_eq!(
            (kernel.end - kernel.start, &*output.parent(kernel).name),
            (300 * SECOND, "hipLaunchKernel")
        );
        assert_eq!(output.only("gpu activity").end, kernel.end);
    }
}

#[test]
fn rccls_calls_are_collectives_unless_they_are_queries() {
    let mut run = Run::new(40);
    run.region("RCCL_API", "ncclCommInitAll", |run| _ = run.region("RCCL_API", "ncclGroupEnd", |_| {}));
    run.region("RCCL_API", "ncclAllReduce", |run| {
        run.region("RCCL_API", "ncclCommGetAsyncError", |_| {});
        run.launch("ncclDevKernel()");
    });
    for output in imports(&run) {
        let keys =
            ["rocm.span.type", "rocm.collective.operation", "rocm.collective.gpu_time", "rocm.api.domain"];
        let attributes = |name| keys.map(|key| output.only(name).get(key));
        assert_eq!(attributes("ncclAllReduce"), ["collective", "all_reduce", "0.000000507", ""]);
        assert_eq!(attributes("ncclCommInitAll"), ["collective", "create", "", ""]);
        assert_eq!(attributes("ncclCommGetAsyncError"), ["api", "", "", "rccl"]);
        assert_eq!(output.path(output.only("ncclGroupEnd")), "gpu activity > ncclCommInitAll > ncclGroupEnd");
        assert_eq!(
            output.path(output.only("ncclDevKernel")),
            "gpu activity > ncclAllReduce > hipLaunchKernel > ncclDevKernel"
        );
    }
}

#[test]
fn ranges_that_overlap_are_not_each_others_parents() {
    let mut run = Run::new(40);
    run.region(MARKER, "first", |_| {}).when.end += 3_000;
    run.region(MARKER, "second", |run| {
        run.now += 5_000;
        run.call("hipInit");
    });
    for output in imports(&run) {
        let (first, second) = (output.only("first"), output.only("second"));
        assert!(first.start < second.start && second.start < first.end && first.end < second.end);
        assert_eq!(output.path(output.only("hipInit")), "gpu activity > hipInit");
    }
}

#[test]
fn arguments_become_the_attributes_and_links_of_live_tracing() {
    let mut run = Run::new(40);
    let grid = [
        ("numBlocks", "{z=1, y=2, x=64}"),
        ("dimBlocks", "{z=1, y=1, x=64}"),
        ("sharedMemBytes", "16"),
        ("stream", "0xab0"),
    ];
    run.launch("k()").arguments = grid.into();
    run.call("hipStreamSynchronize").arguments = vec![("stream", "0xab0")];
    run.call("hipMemcpyAsync").arguments = vec![("sizeBytes", "640"), ("kind", "DeviceToHost")];
    run.call("hipHostMalloc").arguments = vec![("size", "96")];
    run.call("hipExtModuleLaunchKernel").arguments =
        vec![("globalWorkSizeX", "512"), ("localWorkSizeX", "128")];
    for output in imports(&run) {
        let attributes = |name, keys: [&str; 2]| keys.map(|key| output.only(name).get(key));
        assert_eq!(
            attributes("hipLaunchKernel", ["rocm.kernel.shared_memory", "rocm.stream.id"]),
            ["16", "2"]
        );
        assert_eq!(
            attributes("hipMemcpyAsync", ["rocm.copy.bytes", "rocm.copy.direction"]),
            ["640", "device_to_host"]
        );
        assert_eq!(attributes("hipHostMalloc", ["rocm.memory.bytes", "rocm.memory.type"]), ["96", "host"]);
        assert_eq!(
            attributes("hipExtModuleLaunchKernel", ["rocm.kernel.grid_size", "rocm.kernel.workgroup_size"]),
            ["512", "128"]
        );
        assert_eq!(output.only("hipStreamSynchronize").links, [output.only("k").id]);
    }
}

#[test]
fn only_a_calls_own_failure_is_an_error() {
    let mut run = Run::new(40);
    for (name, status) in [
        ("hipMalloc", 2),
        ("hipGetLastError", 2),
        ("hipEventQuery", 600),
        ("hipInit", 7 << 32),
        ("hipFree", 4_242),
    ] {
        run.call(name).status = status;
    }
    let output = Folder::with("a", run.json()).import();
    let errors: Vec<_> = output.of_type("api").iter().map(|call| call.get("error.type")).collect();
    assert_eq!(errors, ["hipErrorOutOfMemory", "", "", "", "hipError4242"]);
    assert_eq!((output.total("rocm.api.errors"), output.total("rocm.api.calls")), (2.0, 5.0));
}

#[test]
fn counters_are_summed_over_instances_onto_their_kernel_and_into_metrics() {
    let mut run = Run::new(40);
    run.kernel("k()").counters = vec![("SQ_WAVES", 1.0), ("VALUBusy", 30.0), ("SQ_WAVES", 2.0)];
    run.kernel("k()").counters = vec![("SQ_WAVES", 4.0), ("VALUBusy", 50.0)];
    let mut untraced = run.json_value();
    untraced["buffer_records"] = json!({});
    let only_counters = Folder::with("a", json!({"rocprofiler-sdk-tool": [untraced]}).to_string()).import();
    for output in imports(&run).into_iter().chain([only_counters]) {
        let waves: Vec<_> =
            output.of_type("kernel").iter().map(|kernel| kernel.get("rocm.counter.SQ_WAVES")).collect();
        assert_eq!(waves, ["3", "4"]);
        assert_eq!(
            (output.total("rocm.counter.SQ_WAVES"), output.total("rocm.counter.VALUBusy")),
            (7.0, 40.0)
        );
        assert!(output.last[0].metrics.iter().any(|metric| metric.description == "About SQ_WAVES"));
    }
}

#[test]
fn what_rocprofv3_writes_beyond_json_is_read() {
    let mut run = Run::new(40);
    run.region(MARKER, "caf~", |run| {
        run.kernel("k()").counters = vec![("VALUBusy", 0.75), ("SQ_WAVES", 8.0)]
    });
    let bytes: Vec<_> = run
        .json()
        .replace("0.75", "NaN")
        .bytes()
        .map(|byte| if byte == b'~' { 0xe9 } else { byte })
        .collect();
    let output = Folder::with("a", bytes).import();
    assert_eq!(output.path(output.only("k")), "gpu activity > caf\u{fffd} > k");
    assert_eq!(
        ["VALUBusy", "SQ_WAVES"].map(|name| output.only("k").get(&format!("rocm.counter.{name}"))),
        ["", "8"]
    );
}

#[test]
fn memory_and_scratch_are_followed_to_their_peak_and_their_end() {
    let mut run = Run::new(40);
    run.region(HIP, "hipMalloc", |run| run.allocate(0x1000, 700));
    run.allocate(0x2000, 50);
    run.allocate(0x1000, 0);
    run.region(HIP, "hipLaunchKernel", |run| run.spill(4_096));
    run.spill(0);
    run.spill(64);
    for output in imports(&run) {
        assert_eq!(output.only("hipMalloc").get("rocm.memory.bytes"), "700");
        assert_eq!(
            (points(&output.series[0], "rocm.memory.usage")[0].1, output.total("rocm.memory.usage")),
            (750.0, 50.0)
        );
        let scratch: Vec<_> = output
            .of_type("scratch")
            .iter()
            .map(|it| format!("{} {}", output.path(it), it.get("rocm.scratch.bytes")))
            .collect();
        let due = ["hipLaunchKernel > scratch allocate 4096", "scratch free 4096", "scratch allocate 64"];
        assert_eq!(scratch, due.map(|path| format!("gpu activity > {path}")));
        assert_eq!(output.total("rocm.scratch.usage"), 64.0);
    }
}

#[test]
fn each_periodic_sample_is_one_point_at_its_own_time() {
    let mut run = Run::new(40);
    let start = run.call("hipInit").when.start;
    let mut change = "INSERT INTO rocpd_info_pmc@ VALUES (1, 2, 'device_temp', '', 11), (1, 2, 'device_power', '', 12),
        (1, 2, 'device_memory_usage', '', 13), (1, 2, 'device_jpeg_activity', '', 14), (1, 1, 'cpu_frequency', '', 15)".to_owned();
    for (event, time, value) in [(101, start + 10, 40), (102, start + 20, 41)] {
        change += &format!("; INSERT INTO rocpd_event@ VALUES (1, 0, 0, '{{}}', {event})");
        for counter in 11..=15 {
            let value = if counter == 12 { 65_535 } else { value };
            change += &format!("; INSERT INTO rocpd_pmc_event@ VALUES ({event}, {counter}, {value}, NULL)");
            change += &format!("; INSERT INTO rocpd_sample@ VALUES (1, {time}, {event}, NULL)");
        }
    }
    let output = Folder::with("a", run.rocpd(&change)).import();
    let names = ["hw.temperature", "hw.power", "hw.gpu.memory.usage", "rocm.counter.device_jpeg_activity"];
    let read = |snapshot| {
        names.iter().flat_map(|name| points(snapshot, name)).map(|(_, value)| value).collect::<Vec<_>>()
    };
    let series: Vec<_> =
        output.series.iter().map(|snapshot| (snapshot.time_unix_ns - EPOCH, read(snapshot))).collect();
    assert_eq!(series, [(10, vec![40.0, 40e6, 40.0]), (20, vec![41.0, 41e6, 41.0])]);
    assert_eq!((output.markers(), output.notes.len()), (0, 2), "{:?}", output.notes);
}

#[test]
fn rocprofs_layout_has_a_column_for_each_counter() {
    let header = "Index,KernelName,gpu-id,queue-id,pid,tid,grd,wgr,lds,sig,obj,TCC_MISS[0],DispatchNs,BeginNs,EndNs,CompleteNs,DurationNs";
    let output = Folder::with(
        "a",
        format!(
            "{header}\n0,\"k(int, int) [clone .kd]\",2,0,9,9,1024,64,0,0x0,0x7f,17.0,5,1000,1250,2000,250\n"
        ),
    )
    .import();
    let kernel = output.only("k");
    let counters: Vec<_> =
        kernel.attributes.iter().filter(|(key, _)| key.starts_with("rocm.counter.")).collect();
    assert_eq!(format!("{counters:?}"), r#"[("rocm.counter.TCC_MISS_0", "17")]"#);
    assert_eq!(
        (kernel.end - kernel.start, kernel.get("rocm.kernel.name"), kernel.get("process.pid")),
        (250, "k(int, int)".into(), "9".into())
    );
}

#[test]
fn the_environment_the_command_line_and_paths_are_never_exported() {
    let mut run = Run::random(&mut fastrand::Rng::with_seed(1), 40);
    run.call("hipModuleLoad").arguments = vec![("fname", SECRET)];
    for bytes in [run.json().into_bytes(), run.rocpd("")] {
        assert!(bytes.windows(SECRET.len()).filter(|window| *window == SECRET.as_bytes()).count() >= 5);
        let output = import(&Folder::new().write(&format!("{SECRET}/{SECRET}_results"), bytes), &[]);
        let resources: Vec<_> = output.spans.iter().map(|span| &span.resource).collect();
        let everything =
            format!("{:?} {resources:?} {:?} {:?}", output.outline(&[]), output.series, output.last);
        assert!(everything.contains("hipModuleLoad") && !everything.contains(SECRET));
    }
}
