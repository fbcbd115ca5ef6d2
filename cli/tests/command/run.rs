//! `run` and `env`: settings, streams, statuses and the default output.

use std::fs;

use crate::report::{kernel, spans};
use crate::{Sandbox, finish};

/// The launcher replaces itself in the first case, and stays for the report in the second.
pub const BOTH_WAYS: [&str; 2] = ["rocm-otel run --output out --", "rocm-otel run --"];

#[test]
fn flags_become_variables_and_paths_become_absolute() {
    let sandbox = Sandbox::new();
    let stdout = sandbox
        .shell(
            "touch ca.pem; ROCM_OTEL_DETAIL=bad ROCM_OTEL_CONTROL_FILE=c ROCM_OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE=ca.pem \
             rocm-otel run --endpoint https://127.0.0.1:1 --protocol grpc --output o --detail all --source hip \
             --span-budget 5 --series-limit 6 --capture-on-slow env | grep ^ROCM_ | sort",
        )
        .success();
    let expected = "ROCM_OTEL_CAPTURE_ON_SLOW=1s ROCM_OTEL_CONTROL_FILE=~/c ROCM_OTEL_DETAIL=all \
        ROCM_OTEL_ENDPOINT=https://127.0.0.1:1 ROCM_OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE=~/ca.pem ROCM_OTEL_OUTPUT=~/o \
        ROCM_OTEL_PROTOCOL=grpc ROCM_OTEL_SERIES_LIMIT=6 ROCM_OTEL_SOURCE=hip ROCM_OTEL_SPAN_BUDGET=5 ";
    assert_eq!(stdout.replace(sandbox.folder.path().to_str().unwrap(), "~").replace('\n', " "), expected);
}

#[test]
fn bad_settings_are_refused_by_name_before_the_command_starts() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("file"), "").unwrap();
    for (launcher, words) in [
        ("rocm-otel run --detail most", "--detail: \"most\" is not one of"),
        ("rocm-otel run --span-budget -1", "--span-budget: \"-1\""),
        ("rocm-otel run --capture-on-slow=3", "--capture-on-slow: \"3\""),
        ("rocm-otel run --endpoint 127.0.0.1:1", "--endpoint: the URL must begin with http://"),
        ("rocm-otel run --output ''", "--output: the value is empty"),
        ("rocm-otel run --output file", "not a directory"),
        ("rocm-otel run --output file/below", "--output: can't write to"),
        ("ROCM_OTEL_OUTPUT=/proc/self/out rocm-otel run", "ROCM_OTEL_OUTPUT: can't write to /proc/self/out"),
        ("cd /proc/self; rocm-otel run", "give --output or --endpoint"),
        ("ROCM_OTEL_SDK_DISABLED=0 rocm-otel run", "ROCM_OTEL_SDK_DISABLED: \"0\""),
        (
            "ROCM_OTEL_EXPORTER_OTLP_CERTIFICATE=no.pem rocm-otel run --endpoint https://127.0.0.1:1",
            "can't read no.pem",
        ),
    ] {
        sandbox.shell(&format!("{launcher} -- echo started")).failure(2, words);
    }
}

#[test]
fn a_setting_for_the_hosts_sdk_does_not_stop_the_command() {
    let script = "OTEL_TRACES_EXPORTER=console rocm-otel run --output out -- printenv OTEL_TRACES_EXPORTER";
    assert_eq!(Sandbox::new().shell(script).success(), "console\n");
}

#[test]
fn no_value_of_a_shared_variable_stops_the_command_or_is_changed() {
    let names = "SDK_DISABLED LOG_LEVEL RESOURCE_ATTRIBUTES TRACES_EXPORTER METRICS_EXPORTER TRACES_SAMPLER \
        BSP_SCHEDULE_DELAY BSP_MAX_QUEUE_SIZE BSP_MAX_EXPORT_BATCH_SIZE METRIC_EXPORT_INTERVAL CONFIG_FILE \
        METRICS_EXEMPLAR_FILTER ATTRIBUTE_COUNT_LIMIT ATTRIBUTE_VALUE_LENGTH_LIMIT SPAN_LINK_COUNT_LIMIT";
    let options = "ENDPOINT PROTOCOL HEADERS TIMEOUT COMPRESSION INSECURE CERTIFICATE CLIENT_CERTIFICATE CLIENT_KEY \
        METRICS_TEMPORALITY_PREFERENCE METRICS_DEFAULT_HISTOGRAM_AGGREGATION";
    let names = names.split(' ').map(|name| format!("OTEL_{name}"));
    let options = options.split(' ').map(|name| format!("OTEL_EXPORTER_OTLP_{name}"));
    let sandbox = Sandbox::new();
    for name in names.chain(options).chain(["TRACEPARENT".to_owned()]) {
        for flags in ["--output out", "--endpoint https://127.0.0.1:1"] {
            let ended = sandbox.shell(&format!("{name}=odd% rocm-otel run {flags} -- env | grep -v ^ROCM_"));
            let shared: Vec<_> =
                ended.stdout.lines().filter(|line| line.contains("OTEL_") || line.contains("odd")).collect();
            assert_eq!(shared, [format!("{name}=odd%")], "{ended:?}");
            assert!(ended.stderr.lines().all(|line| line.contains(&name)), "{ended:?}");
        }
    }
    sandbox
        .shell("OTEL_SDK_DISABLED=0 rocm-otel run --output out -- true")
        .failure(0, "OTEL_SDK_DISABLED: \"0\"");
}

#[test]
fn a_shared_certificate_is_found_from_any_folder_and_gets_no_variable_of_ours() {
    let sandbox = Sandbox::new();
    let script = "OTEL_EXPORTER_OTLP_ENDPOINT=https://127.0.0.1:1 OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE=a.pem \
        OTEL_EXPORTER_OTLP_CLIENT_KEY=a.key rocm-otel env | grep OTEL_";
    let expected = format!("export ROCM_OTEL_TLS_FOLDER='{}'\n", sandbox.folder.path().display());
    assert_eq!(sandbox.shell(script).success(), expected);
}

#[test]
fn a_command_that_cannot_start_exits_as_in_a_shell() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("data"), "").unwrap();
    for run in BOTH_WAYS {
        sandbox.shell(&format!("{run} no-such-command")).failure(127, "no-such-command: command not found");
        sandbox.shell(&format!("{run} ./data")).failure(126, "./data: Permission denied");
    }
}

#[test]
fn arguments_streams_and_status_pass_through() {
    for run in BOTH_WAYS {
        let script = r#"'cat; printf "[%s]" "$@" >&3; echo err >&2; exit 42' sh --help '' -- 'a b'"#;
        let ended = Sandbox::new().shell(&format!("echo in | {run} sh -c {script} 3>&1"));
        assert_eq!((ended.status.code(), &*ended.stdout), (Some(42), "in\n[--help][][--][a b]"));
        assert!(ended.stderr.starts_with("err\n"), "{ended:?}");
    }
}

#[test]
fn a_closed_stream_stays_closed() {
    for run in BOTH_WAYS {
        assert!(
            Sandbox::new().shell(&format!("{run} test ! -e /proc/self/fd/0 <&-")).status.success(),
            "{run}"
        );
    }
}

#[test]
fn with_a_destination_the_command_takes_the_launchers_pid() {
    let script = "echo $$; exec rocm-otel run --endpoint http://127.0.0.1:1 -- sh -c 'echo $$'";
    let stdout = Sandbox::new().shell(script).success();
    assert_eq!(stdout.lines().next(), stdout.lines().nth(1));
}

#[test]
fn a_run_that_records_nothing_leaves_nothing() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.shell("rocm-otel run --output a/b -- true").success(), "");
    sandbox.shell("rocm-otel run -- true").failure(0, "nothing was recorded");
    assert_eq!(sandbox.shell("ls -A").success(), "bin\n");
}

#[test]
fn the_closing_report_covers_neither_earlier_runs_nor_those_beside_it() {
    let sandbox = Sandbox::new();
    for name in ["earlier", "beside", "own"] {
        let line = spans(1, Some(0), vec![kernel(&format!("{name}_kernel"), 1, 2)]);
        fs::write(sandbox.path(&format!("traces-{name}.jsonl")), line).unwrap();
    }
    fs::write(
        sandbox.path("record"),
        r#"mkdir -p "$ROCM_OTEL_OUTPUT"; cp traces-$1.jsonl "$ROCM_OTEL_OUTPUT""#,
    )
    .unwrap();
    let ended = sandbox.shell(
        "rocm-otel run sh record earlier 2>/dev/null
         rocm-otel run sh -c 'sh record own; env -u ROCM_OTEL_OUTPUT rocm-otel run sh record beside 2>/dev/null'",
    );
    assert_eq!(ended.stdout, "");
    assert!(ended.stderr.contains("own_kernel") && ended.stderr.matches("_kernel").count() == 1, "{ended:?}");
    let page = ended.stderr.rsplit_once("The timeline is in ").unwrap().1.trim_end_matches(['.', '\n']);
    assert!(sandbox.path(page).exists(), "{ended:?}");
    assert_eq!(sandbox.shell("ls rocm-otel-out | grep -c '^report-[0-9]*.html$'").success(), "3\n");
    let left = sandbox.shell("ls rocm-otel-out | grep -v ^report-").success();
    assert_eq!(left, "traces-beside.jsonl\ntraces-earlier.jsonl\ntraces-own.jsonl\n");
}

#[test]
fn a_shell_that_evaluates_env_gets_what_run_would_set() {
    let sandbox = Sandbox::new();
    let folder = "it's $(touch x) `touch x`\n\\\"é";
    let show = |script: &str| finish(sandbox.command("sh").args(["-c", script, "sh", folder])).success();
    let evaluated = show(r#"eval "$(rocm-otel env --output "$1")"; printenv ROCM_OTEL_OUTPUT LD_PRELOAD"#);
    assert_eq!(evaluated, show(r#"rocm-otel run --output "$1" printenv ROCM_OTEL_OUTPUT LD_PRELOAD"#));
    assert!(evaluated.contains(folder) && !sandbox.path("x").exists());
}
