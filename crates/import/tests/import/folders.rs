//! Which files make which processes, and where those lie in time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use fastrand::Rng;
use rocm_otel_import::{Anchor, Schedule};
use rocm_otel_model::SECOND;
use rusqlite::Connection;
use serde_json::json;

use crate::support::{EPOCH, Folder, gzip, read};
use crate::synthetic::Run;
use crate::writers::{SUFFIX, profilers_csv};

fn ranks() -> [Run; 2] {
    [100, 200].map(|pid| Run::random(&mut Rng::with_seed(pid.into()), pid))
}

#[test]
fn the_ids_of_one_process_mean_nothing_in_another() {
    let (runs, apart) = (ranks(), Folder::new());
    runs.iter().for_each(|run| run.write_csv(&apart, &format!("host/rank_{}/out_", run.pid / 100)));
    let due = apart.import();
    assert!(due.spans.iter().all(|span| span.get("rocm.rank") + "00" == span.get("process.pid")));

    let [prefixed, converted, merged] = [(); 3].map(|()| Folder::new());
    let mut files = BTreeMap::<_, String>::new();
    for run in &runs {
        run.write_csv(&prefixed, &format!("{}_", run.pid));
        run.fill(&Connection::open(merged.path().join("all")).unwrap(), &format!("_{}", run.pid));
        // `rocpd convert` puts all processes into each file.
        for (name, mut rows) in run.tables() {
            rows.iter_mut().for_each(|row| row.insert(0, format!("guid-{}", run.pid)));
            rows[0][0] = if name == "counter_collection" { "Pid" } else { "Guid" }.into();
            *files.entry(name).or_default() += &profilers_csv(&rows);
        }
    }
    files.iter().for_each(|(name, text)| _ = converted.write(&format!("out_{name}.csv"), text));
    let listed = Folder::with(
        "all",
        json!({"rocprofiler-sdk-tool": runs.each_ref().map(Run::json_value)}).to_string(),
    );
    for folder in [prefixed, converted, merged, listed] {
        assert_eq!(folder.import().outline(&["rocm.copy.bytes"]), due.outline(&[]));
    }
}

/// The distinct values of `key` among the kernels of a folder.
fn values(folder: &Folder, key: &str) -> Vec<String> {
    let values: BTreeSet<_> = folder.import().of_type("kernel").iter().map(|it| it.get(key)).collect();
    values.into_iter().collect()
}

#[test]
fn files_that_end_in_their_rank_are_different_processes() {
    let folder = Folder::new();
    for (rank, run) in ranks().iter().enumerate() {
        let (name, rows) = run.tables().into_iter().find(|(name, _)| *name == "kernel_trace").unwrap();
        folder.write(&format!("{name}_rank{rank}.csv"), profilers_csv(&rows));
    }
    assert_eq!(values(&folder, "rocm.rank"), ["0", "1"]);
}

#[test]
fn only_the_folders_of_several_nodes_name_hosts() {
    for (places, due) in [
        (["pmc_1/a", "pmc_1/b"], &["a", "b"][..]),
        (["pmc_1/a", "pmc_2/a"], &[""]),
        (["pmc_1", "pmc_2"], &[""]),
    ] {
        let folder = Folder::new();
        ranks()
            .iter()
            .zip(places)
            .for_each(|(run, place)| run.write_csv(&folder, &format!("{place}/{}_", run.pid)));
        assert_eq!(values(&folder, "host.name"), due);
    }
}

#[test]
fn converted_counters_find_their_kernels_without_a_file_of_calls() {
    let (mut run, folder) = (Run::new(40), Folder::new());
    run.kernel("k()").counters = vec![("SQ_WAVES", 3.0)];
    for (name, mut rows) in run.tables() {
        rows.iter_mut().for_each(|row| row.insert(0, "0000ddb5-8903".into()));
        rows[0][0] = if name == "counter_collection" { "Pid" } else { "Guid" }.into();
        folder.write(&format!("out_{name}.csv"), profilers_csv(&rows));
    }
    assert_eq!(folder.import().only("k").get("rocm.counter.SQ_WAVES"), "3");
}

#[test]
fn names_and_gzip_change_nothing() {
    let ([run, _], plain, renamed) = (ranks(), Folder::new(), Folder::new());
    run.write_csv(&plain, "");
    for (place, (_, rows)) in run.tables().iter().enumerate() {
        renamed.write(&format!("{place}.json"), gzip(profilers_csv(rows)));
    }
    let due = plain.import().outline(&[]);
    for folder in [
        renamed,
        Folder::with("x.db", gzip(run.json())),
        Folder::with("x? #%.csv", run.rocpd("")),
        Folder::with("x", gzip(run.rocpd(""))),
    ] {
        assert_eq!(folder.import().outline(&["rocm.copy.bytes"]), due);
    }
}

#[test]
fn a_run_in_several_formats_is_imported_once() {
    let ([run, other], folder) = (ranks(), Folder::new());
    run.write_csv(&folder, "100_");
    other.write_csv(&folder, "200_");
    folder.write(
        "200_kernel_trace.csv.gz",
        gzip(fs::read(folder.path().join("200_kernel_trace.csv")).unwrap()),
    );
    folder.write("100_results.json", run.json());
    folder.write("100_results.json.gz", gzip(run.json()));
    folder.write("100_results.db", run.rocpd(""));
    let output = folder.import();
    assert_eq!(
        (output.last.len(), output.of_type("kernel").len()),
        (2, run.kernels.len() + other.kernels.len())
    );
    assert_eq!(output.notes.iter().filter(|note| note.contains("repeats the run")).count(), 3);
}

#[test]
fn a_folder_may_hold_other_files_but_no_damaged_capture() {
    let folder = Folder::with("1_results.json", ranks()[0].json());
    let others = [
        ("log.txt", "done\n"),
        ("empty.err", ""),
        ("results.json", "{\"traceEvents\": []}"),
        ("1_results.pftrace", "\n\0\x01"),
    ];
    others.iter().for_each(|(name, content)| _ = folder.write(name, content));
    folder.write("1_kernel_stats.csv", "\"Name\",\"Calls\",\"TotalDurationNs\"\n\"k\",1,5\n");
    folder.write(".hidden/2_results.json", "");
    let capture = read(folder.path());
    assert_eq!((capture.processes.len(), capture.skipped.len(), capture.errors.len()), (1, 5, 0));
    folder.write("2_results.json", "");
    assert_eq!(read(folder.path()).errors.len(), 1);
}

#[test]
fn agents_numbered_by_node_are_found_too() {
    let ([run, _], folder) = (ranks(), Folder::new());
    for spelling in ["Agent 5", "GPU 0", "1"] {
        for (name, rows) in run.tables() {
            folder.write(name, profilers_csv(&rows).replace("Agent 1", spelling));
        }
        assert!(
            folder
                .import()
                .of_type("kernel")
                .iter()
                .all(|kernel| kernel.get("hw.model") == "AMD Instinct MI300X"),
            "{spelling}"
        );
    }
}

#[test]
fn processes_of_one_clock_keep_their_distance_and_other_clocks_end_with_them() {
    let folder = Folder::new();
    for (pid, later) in [(1, 0), (2, 3 * SECOND), (3, 86_400 * SECOND)] {
        let mut run = Run::new(pid);
        run.now += later;
        run.region(crate::synthetic::HIP, "hipInit", |run| run.now += SECOND - 1_013);
        run.write_csv(&folder, &format!("{pid}_"));
    }
    let schedule = Schedule::new(&read(folder.path()).processes, Anchor::End(EPOCH)).unwrap();
    let before_the_end: Vec<_> = schedule.starts.iter().map(|start| (EPOCH - start.unix) / SECOND).collect();
    assert_eq!(
        (before_the_end, schedule.clocks, schedule.extent),
        (vec![4, 1, 1], 2, (EPOCH - 4 * SECOND, EPOCH))
    );
}

#[test]
fn a_database_whose_writer_is_still_there_is_read_whole_and_left_alone() {
    let ([run, _], folder) = (ranks(), Folder::new());
    let writer = Connection::open(folder.path().join("1_results.db")).unwrap();
    writer.execute_batch("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0; BEGIN").unwrap();
    run.fill(&writer, SUFFIX);
    writer.execute_batch("COMMIT").unwrap();
    let counts = || -> Vec<_> {
        let paths = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (fs::read(&path).unwrap(), path)).collect()
    };
    let before = counts();
    assert_eq!(folder.import().of_type("kernel").len(), run.kernels.len());
    assert!(counts() == before);
    // Once it is closed, it is still marked as having a log, which SQLite would create anew.
    drop(writer);
    let before = counts();
    assert_eq!(folder.import().of_type("kernel").len(), run.kernels.len());
    assert!(before.len() == 1 && counts() == before);
}
