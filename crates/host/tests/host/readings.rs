//! What the device's files become.

use rocm_otel_config::DeviceMetrics::Always;

use crate::machine::{DEVICE, MI210, MI300, Machine, collect, table};
use crate::warnings::warnings_during;

const NOTHING: [&str; 0] = [];

#[test]
fn an_mi210s_files_become_metrics_in_base_units() {
    let machine = Machine::with_device(MI210);
    let files = "gpu_busy_percent=75 mem_busy_percent=20 mem_info_vram_used=16 mem_info_vram_total=64 \
        mem_info_gtt_used=0 mem_info_gtt_total=128 hwmon/hwmon7/power1_average=250500000 \
        hwmon/hwmon7/power1_cap=300000000 hwmon/hwmon7/temp1_input=41500 hwmon/hwmon7/freq1_input=1700000000";
    for (file, value) in files.split(' ').filter_map(|pair| pair.split_once('=')) {
        machine.set(file, format!("{value}\n"));
    }
    machine.set_joules(1000);
    machine.set("ras/umc_err_count", "ue: 0\nce: 5\n");
    let mut monitor = machine.monitor(Always);
    machine.set(
        "gpu_metrics",
        table(3, 120, &[(6, 2, 60), (24, 8, 1030 << 16), (58, 2, 1600), (112, 8, 1 | 1 << 34)]),
    );
    machine.set("ras/umc_err_count", "ue: 1\nce: 7\n");
    assert_eq!(
        collect(&mut monitor),
        [
            "hw.gpu.memory.usage 16",
            "hw.gpu.memory.limit 64",
            "hw.gpu.memory.utilization 0.25",
            "rocm.gpu.gtt.usage 0",
            "rocm.gpu.gtt.limit 128",
            "hw.gpu.utilization general 0.75",
            "rocm.gpu.memory.activity 0.2",
            "hw.power 250.5",
            "rocm.gpu.power.limit 300",
            "hw.temperature edge 41.5",
            "hw.temperature junction 60",
            "rocm.gpu.clock.frequency shader 1700000000",
            "rocm.gpu.clock.frequency memory 1600000000",
            "rocm.gpu.throttled prochot 0",
            "rocm.gpu.throttled power 1",
            "rocm.gpu.throttled temperature 0",
            "rocm.gpu.throttled regulator_temperature 0",
            "rocm.gpu.throttled memory_temperature 1",
            "rocm.gpu.throttled current 0",
            "hw.energy 30",
            "hw.errors corrected umc 2",
            "hw.errors uncorrected umc 1",
        ]
    );
}

/// An MI300's readings after `step` steps: the id of each in version 1.9, its width and its values.
fn mi300_fields(step: u64) -> [(u64, usize, Vec<u64>); 10] {
    [
        (0, 2, vec![70]),
        (3, 2, vec![600]),
        (4, 2, vec![90]),
        (7, 8, vec![(500 + 8 * step) << 16]),
        (9, 4, vec![(0xffff_ff00 + 1000 * step) & 0xffff_ffff]),
        (11, 4, vec![250 * step]),
        (29, 8, vec![step, 9 + 2 * step]),
        (30, 8, vec![4 * step]),
        (33, 2, vec![2100]),
        (37, 2, vec![1300]),
    ]
}

fn assert_reads_mi300(table_at: impl Fn(u64) -> Vec<u8>, counts_ticks: bool) {
    let machine = Machine::with_device(MI300);
    machine.set("gpu_metrics", table_at(0));
    let mut monitor = machine.monitor(Always);
    machine.set("gpu_metrics", table_at(1));
    let mut expected = vec![
        "hw.gpu.utilization general 0.9",
        "hw.power 600",
        "hw.temperature junction 70",
        "rocm.gpu.clock.frequency shader 2100000000",
        "rocm.gpu.clock.frequency memory 1300000000",
        "rocm.gpu.throttled power 0.25",
        "hw.energy 8",
        "hw.gpu.io receive xgmi 3072",
        "hw.gpu.io transmit xgmi 4096",
    ];
    expected.retain(|line| counts_ticks || !line.contains("throttled"));
    assert_eq!(collect(&mut monitor), expected, "version 1.{}", table_at(0)[3]);
}

#[test]
fn each_fixed_mi300_table_gives_the_same_readings() {
    // The offsets of `mi300_fields`, and 0 for a field that the revision lacks.
    for (revision, size, offsets) in [
        (4, 288, [4, 10, 12, 24, 0, 0, 104, 168, 240, 280]),
        (5, 360, [4, 10, 12, 88, 0, 0, 176, 240, 312, 352]),
        (6, 1664, [4, 10, 12, 16, 32, 40, 128, 192, 264, 304]),
        (7, 2208, [4, 10, 12, 24, 40, 48, 136, 200, 296, 336]),
        (8, 3872, [4, 10, 12, 24, 40, 48, 136, 200, 296, 336]),
    ] {
        let table_at = |step| {
            let mut fields = Vec::new();
            for ((_, width, values), offset) in
                mi300_fields(step).into_iter().zip(offsets).filter(|(_, at)| *at != 0)
            {
                fields.extend(
                    values.iter().enumerate().map(|(index, value)| (offset + index * width, width, *value)),
                );
            }
            table(revision, size, &fields)
        };
        assert_reads_mi300(table_at, revision >= 6);
    }
}

fn self_describing(step: u64) -> Vec<u8> {
    let unknown = (900, 1, vec![1, 2, 3]);
    let mut body = 11_u32.to_le_bytes().to_vec();
    for (id, width, values) in [unknown].into_iter().chain(mi300_fields(step)) {
        let kind = 2 * u64::from(width.ilog2());
        body.extend((kind << 20 | id << 10 | values.len() as u64).to_le_bytes());
        body.extend(values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(width)));
    }
    [&(body.len() as u16 + 4).to_le_bytes(), &[1, 9], &*body].concat()
}

#[test]
fn a_self_describing_table_is_read_past_fields_that_are_not_known() {
    assert_reads_mi300(self_describing, true);
}

#[test]
fn unsupported_readings_are_left_out() {
    let second_die = Machine::with_device(MI210);
    second_die.set("gpu_metrics", table(3, 120, &[(22, 2, 0), (24, 8, 0)]));
    second_die.set("hwmon/hwmon0/power1_average", "0\n");
    second_die.set("hwmon/hwmon0/power1_cap", "0\n");
    second_die.set("hwmon/hwmon0/temp1_input", "65535000\n");
    second_die.set("gpu_busy_percent", "65535\n");
    second_die.set("mem_info_vram_used", "many\n");
    assert_eq!(collect(&mut second_die.monitor(Always)), NOTHING);

    let rdna3 = Machine::with_device(110_000);
    rdna3.set_joules(7);
    assert_eq!(collect(&mut rdna3.monitor(Always)), NOTHING);
}

#[test]
fn energy_survives_a_reset_a_step_back_and_a_failed_read() {
    let machine = Machine::with_device(MI210);
    machine.set_joules(1000);
    let mut monitor = machine.monitor(Always);
    for (reading, total) in [(Some(1010), 10), (None, 10), (Some(1030), 30), (Some(1029), 30), (Some(4), 34)]
    {
        match reading {
            Some(joules) => machine.set_joules(joules),
            None => machine.remove(&format!("{DEVICE}/gpu_metrics")),
        }
        assert_eq!(collect(&mut monitor), [format!("hw.energy {total}")]);
    }
}

#[test]
fn a_suspended_gpu_is_asked_nothing() {
    let machine = Machine::with_device(MI210);
    machine.set("power/runtime_status", "suspended\n");
    machine.set("mem_info_vram_used", "16\n");
    machine.set("gpu_busy_percent", "0\n");
    machine.set("hwmon/hwmon0/temp1_input", "30000\n");
    machine.set("ras/umc_err_count", "ue: 0\n");
    machine.set_joules(5);
    let mut monitor = machine.monitor(Always);
    assert_eq!(collect(&mut monitor), ["hw.gpu.memory.usage 16"]);
    machine.set("power/runtime_status", "active\n");
    assert_eq!(collect(&mut monitor).len(), 5);
}

#[test]
fn partitions_are_reported_once_as_their_device() {
    let machine = Machine::with_device(MI300);
    machine.gpu(2, MI300, 0x501, 0xaa);
    machine.set("gpu_busy_percent", "50\n");
    assert_eq!(collect(&mut machine.monitor(Always)), ["hw.gpu.utilization general 0.5"]);
}

#[test]
fn a_short_or_unknown_table_is_skipped_with_one_message() {
    let power = [(22, 2, 100)];
    let mut miscounted = self_describing(0);
    miscounted[4] += 1;
    let short = table(3, 120, &power)[..119].to_vec();
    for bad in
        [vec![], short, table(3, 128, &power), table(42, 120, &power), table(9, 120, &power), miscounted]
    {
        let machine = Machine::with_device(MI210);
        machine.set("gpu_metrics", &bad);
        machine.set("gpu_busy_percent", "50\n");
        let warnings = warnings_during(|| {
            let mut monitor = machine.monitor(Always);
            assert_eq!(collect(&mut monitor), ["hw.gpu.utilization general 0.5"]);
            monitor.collect();
        });
        assert_eq!(warnings, 1, "{bad:?}");
    }
}

#[test]
fn error_blocks_beyond_the_limit_are_left_out_with_one_message() {
    let machine = Machine::with_device(MI210);
    let set_all = |text| (0..640).for_each(|block| machine.set(&format!("ras/b{block:03}_err_count"), text));
    set_all("ue: 1\n");
    let warnings = warnings_during(|| {
        let mut monitor = machine.monitor(Always);
        set_all("ue: 4\n");
        let expected: Vec<_> = (0..64).map(|block| format!("hw.errors uncorrected b{block:03} 3")).collect();
        assert_eq!(collect(&mut monitor), expected);
    });
    assert_eq!(warnings, 1);
}
