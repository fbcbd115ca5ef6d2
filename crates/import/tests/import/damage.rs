//! Bad input gets an error that names the file, the place and the cause.

use rocm_otel_import::limits;

use crate::support::{Folder, assert_says, error_of, gzip};
use crate::synthetic::Run;

const HEADER: &str = "\"Domain\",\"Function\",\"Process_Id\",\"Thread_Id\",\"Correlation_Id\",\"Start_Timestamp\",\"End_Timestamp\"\n";
const ROW: &str = "\"HIP_RUNTIME_API\",\"hipInit\",7,7,1,1001,1502\n";

fn run() -> Run {
    let mut run = Run::new(40);
    run.launch("k()");
    run
}

#[test]
fn what_is_no_capture_is_named_for_what_it_is() {
    let mut tar = vec![b'x'; 600];
    tar[257..262].copy_from_slice(b"ustar");
    let cases: [(Vec<u8>, &str); 9] = [
        (Vec::new(), "empty"),
        (b"\xef\xbb\xbf \r\n".into(), "empty"),
        (gzip(""), "empty"),
        (b"\x7fELF\0\0".into(), "unknown format"),
        (b"name,age\nAda,36\n".into(), "unknown format"),
        (b"{\"traceEvents\": []}".into(), "no \"rocprofiler-sdk-tool\""),
        (b"Name,Calls,TotalDurationNs\nk,1,5\n".into(), "a summary"),
        (gzip(tar), "tar archive"),
        (run().rocpd("DROP TABLE rocpd_metadata@"), "no rocpd tables"),
    ];
    cases.iter().for_each(|(content, cause)| assert_says(&error_of("file", content), &[cause]));
}

#[test]
fn damaged_json_is_located() {
    let json = run().json();
    let cut = json.find("\"start_timestamp").unwrap();
    assert_says(
        &error_of("a.json", &json[..cut]),
        &["hip_api record 1", &format!("byte {cut}"), "truncated"],
    );
    let cases = [
        ("\"thread_id\":40", "\"thread_id\":-4", &["byte", "whole number", "\"-4\""][..]),
        ("\"thread_id\":40", "\"thread_id\" 40", &["byte", "colon"]),
        ("\"size\":56", "\"size\":nonsense", &["byte", "nonsense"]),
        ("\"end_timestamp\"", "\"end\"", &["hip_api record 1", "lacks"]),
        (
            "\"kernel_id\":1,\"queue_id",
            "\"kernel_id\":9,\"queue_id",
            &["correlation id 1", "kernel_id 9", "kernel_symbols"],
        ),
        ("\"kind\":1", "\"kind\":99", &["correlation id 1", "kind 99"]),
        ("\"start_timestamp\":", "\"start_timestamp\":18000", &["byte", "timestamp 18000", "century"]),
    ];
    for (sound, damaged, words) in cases {
        assert_says(&error_of("a.json", json.replacen(sound, damaged, 1)), words);
    }
    assert_says(&error_of("a.json", json.clone() + "]"), &[&format!("byte {}", json.len()), "invalid JSON"]);
}

#[test]
fn damaged_csv_is_located() {
    let cases = [
        (ROW.replace("1001", "soon"), &["column Start_Timestamp", "\"soon\""][..]),
        (ROW.replace("1001", ""), &["column Start_Timestamp", "empty"]),
        (ROW.replace("1502", "-5"), &["column End_Timestamp", "\"-5\""]),
        (ROW.replace(",7,7", ",7"), &["6 cells", "has 7"]),
        (ROW.replace(",7,7", ",7,7,7"), &["8 cells", "has 7"]),
        (ROW.replace("Init", "\0\0\0\0"), &["corrupt", "byte 23"]),
        (ROW[..24].into(), &["truncated"]),
        (ROW[..31].into(), &["truncated"]),
        (ROW[..ROW.len() - 2].into(), &["truncated"]),
    ];
    for (row, words) in cases {
        assert_says(&error_of("a.csv", format!("{HEADER}{ROW}{row}")), &[&["line 3"], words].concat());
    }
    assert_says(
        &error_of("a.csv", HEADER.replace(",\"End_Timestamp\"", "")),
        &["line 1", "lacks the column End_Timestamp"],
    );
}

#[test]
fn a_damaged_database_is_located() {
    let sound = run().rocpd("");
    assert_says(&error_of("a.db", &sound[..9_000]), &["byte 9000", "truncated", &sound.len().to_string()]);
    assert_says(&error_of("a.db", &sound[..20]), &["byte 20", "truncated"]);
    let mut wiped = sound.clone();
    wiped[8_192..12_288].fill(0xff);
    assert_says(&error_of("a.db", wiped).to_lowercase(), &["page", "corrupt"]);
    let cases = [
        ("UPDATE rocpd_region@ SET name_id = 77", &["table rocpd_region_", "row 1", "name_id 77"][..]),
        (
            "UPDATE rocpd_kernel_dispatch@ SET start = 'noon'",
            &["table rocpd_kernel_dispatch_", "row 1", "start is not a number"],
        ),
        ("ALTER TABLE rocpd_region@ DROP COLUMN start", &["table rocpd_region_", "column start is missing"]),
        ("DROP TABLE rocpd_event@", &["rocpd_event_", "missing"]),
    ];
    cases.iter().for_each(|(change, words)| assert_says(&error_of("a.db", run().rocpd(change)), words));
}

#[test]
fn only_a_newer_major_schema_is_refused() {
    let with_version = |version| run().rocpd(&format!("UPDATE rocpd_metadata@ SET value = '{version}'"));
    assert_says(&error_of("a.db", with_version("4.0.0")), &["table rocpd_metadata_", "\"4.0.0\" is newer"]);
    assert_eq!(Folder::with("a.db", with_version("3.0.4")).import().of_type("kernel").len(), 1);
}

#[test]
fn damaged_gzip_is_called_so() {
    for content in [run().json().into_bytes(), run().rocpd(""), format!("{HEADER}{}", ROW.repeat(500)).into()]
    {
        let mut packed = gzip(content);
        assert_says(&error_of("a.gz", &packed[..packed.len() - 30]), &["gzip", "truncated", "byte"]);
        let checksum = packed.len() - 6;
        packed[checksum] ^= 1;
        assert_says(&error_of("a.gz", packed), &["gzip", "corrupt"]);
    }
}

#[test]
fn each_limit_is_named_when_it_is_passed() {
    let within = |value: &str| format!("{{\"rocprofiler-sdk-tool\":[{{\"x\":{value}}}]}}");
    let nested = |depth| within(&("[".repeat(depth) + &"]".repeat(depth)));
    assert!(Folder::with("a", nested(limits::NESTING - 3)).import().spans.is_empty());
    assert_says(&error_of("a", nested(1_000_000)), &["byte 15", "nesting", "128"]);
    let long = "k".repeat(limits::FIELD_BYTES + 1);
    assert_says(&error_of("a", within(&format!("\"{long}\""))), &["byte 30", "limit of 16 MiB"]);
    assert_says(&error_of("a", format!("{HEADER}\"{long}")), &["line 2", "limit of 16 MiB"]);
    assert_says(
        &error_of("a", format!("{HEADER}\"HIP\",\"{}", "a\n".repeat(300))),
        &["line 2", "limit of 256 lines"],
    );
    let change = format!("UPDATE rocpd_info_kernel_symbol@ SET display_name = zeroblob({})", long.len());
    assert_says(&error_of("a", run().rocpd(&change)), &["limit of 16 MiB"]);
    // Members of a gzip file follow one another, so this is 4 GiB.
    let bomb = [gzip(&run().rocpd("")[..4_096]), gzip(vec![0; 1 << 20]).repeat(4_096)].concat();
    assert_says(&error_of("a", bomb), &["unpacks", "500 times"]);
}
