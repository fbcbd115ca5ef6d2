//! CSV after a spreadsheet or Windows has saved it.

use fastrand::Rng;

use crate::support::{Folder, assert_says, error_of};
use crate::synthetic::Run;
use crate::writers::profilers_csv;

/// Saves `rows` with some of each habit.
fn resave(rng: &mut Rng, mut rows: Vec<Vec<String>>) -> Vec<u8> {
    let (delimiter, newline) =
        (rng.choice([",", ";", "\t"]).unwrap(), rng.choice(["\n", "\r\n", "\r"]).unwrap());
    let recase =
        rng.choice([str::to_lowercase, str::to_uppercase, |title: &str| title.replace('_', " ")]).unwrap();
    rows[0].iter_mut().for_each(|title| *title = recase(title));
    rng.shuffle(&mut rows[1..]);
    let mut order: Vec<_> = (0..rows[0].len()).collect();
    rng.shuffle(&mut order);
    let (quotes_all, groups, padding) = (rng.bool(), rng.bool(), delimiter.repeat(rng.usize(..2)));
    let [thousands, point] = if delimiter == ";" { [".", ","] } else { [",", "."] };
    let cell = |cell: &String| {
        let cell = match cell.parse::<u64>() {
            Ok(_) if groups => cell
                .as_bytes()
                .rchunks(3)
                .rev()
                .map(|group| str::from_utf8(group).unwrap())
                .collect::<Vec<_>>()
                .join(thousands),
            Err(_) if cell.parse::<f64>().is_ok() => cell.replace('.', point),
            _ => cell.clone(),
        };
        let needs_quotes = quotes_all || cell.contains(delimiter) || cell.contains(['"', '\n']);
        if needs_quotes { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell }
    };
    let mut lines: Vec<_> = rows
        .iter()
        .map(|row| {
            order.iter().map(|place| cell(&row[*place])).collect::<Vec<_>>().join(delimiter) + &padding
        })
        .collect();
    for _ in 0..rng.usize(..3) {
        lines.insert(rng.usize(..=lines.len()), delimiter.repeat(rng.choice([0, order.len() - 1]).unwrap()));
    }
    if rng.bool() {
        lines.splice(0..0, [format!("sep={delimiter}"), format!("Kernel trace, \"final\" run{padding}")]);
    }
    let text = lines.join(newline) + rng.choice(["", newline]).unwrap();
    match rng.u32(..3) {
        0 => text.into(),
        1 => format!("\u{feff}{text}").into(),
        _ => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    }
}

#[test]
fn a_saved_file_gives_what_the_clean_one_does() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let (run, clean, saved) = (Run::random(rng, 12_345), Folder::new(), Folder::new());
        run.write_csv(&clean, "");
        run.tables()
            .into_iter()
            .for_each(|(name, rows)| _ = saved.write(&format!("{name}.csv"), resave(rng, rows)));
        assert_eq!(saved.import().outline(&[]), clean.import().outline(&[]), "seed {seed}");
    }
}

#[test]
fn a_row_of_sums_is_no_record_and_a_marker_may_have_its_name() {
    let text = "Function,Domain,Thread_Id,Start_Timestamp,End_Timestamp\ntotal,MARKER_CORE_API,7,101,202\nTotal,,7,101,202\n";
    assert_eq!(Folder::with("a.csv", text).import().markers(), 1);
}

#[test]
fn rocprofs_counters_keep_their_names_in_any_case_and_beside_remarks() {
    let header =
        "Index,KernelName,gpu-id,BeginNs,EndNs,TCC_HIT_sum,GPUBusy,FETCH_SIZE,FetchSize,SQ_WAVES,Remarks";
    let outline = |header: &str| {
        Folder::with("a.csv", format!("{header}\n0,k,1,101,202,1,2,3,4,5,checked\n")).import().outline(&[])
    };
    let due = outline(header);
    assert_eq!(due.iter().filter(|line| line.starts_with("rocm.counter.")).count(), 5);
    assert_eq!([outline(&header.to_lowercase()), outline(&header.to_uppercase())], [due.clone(), due]);
}

/// A kernel trace whose timestamps `spell` has rewritten.
fn respelled(spell: impl Fn(u64) -> String) -> String {
    let mut run = Run::new(40);
    run.now *= 10;
    (0..4).for_each(|_| _ = run.kernel("k()"));
    let (_, mut rows) = run.tables().pop().unwrap();
    for cell in rows.iter_mut().flatten() {
        cell.parse().into_iter().filter(|number| *number > 1 << 40).for_each(|time| *cell = spell(time));
    }
    profilers_csv(&rows)
}

#[test]
fn timestamps_that_are_rounded_away_are_refused_with_the_cause() {
    for text in [
        respelled(|time| format!("{:.5E}", time as f64).replace('E', "E+")),
        respelled(|time| format!("{:.5e}", time as f64).replace('.', ",")),
    ] {
        assert_says(
            &error_of("k.csv", text),
            &["line 2", "Start_Timestamp", "14159", "rounded", "spreadsheet"],
        );
    }
    let written_out = respelled(|time| (time / 10_000_000_000 * 10_000_000_000).to_string());
    assert_says(&error_of("k.csv", written_out), &["lines 2 to 5", "rounded to 6 digits", "spreadsheet"]);
}

#[test]
fn timestamps_cut_to_fifteen_digits_are_imported_with_a_note() {
    let output = Folder::with("k.csv", respelled(|time| (time / 10 * 10).to_string())).import();
    assert_eq!((output.of_type("kernel").len(), output.notes.len()), (4, 1));
    assert_says(&output.notes[0], &["k.csv", "spreadsheet", "up to 10 ns"]);
}

#[test]
fn another_notation_that_keeps_every_digit_is_exact() {
    let due = Folder::with("k.csv", respelled(|time| time.to_string())).import();
    assert!(due.notes.is_empty());
    for text in [
        respelled(|time| format!("{time}.0")),
        respelled(|time| format!("{time:.15E}")),
        respelled(|time| format!("'{time}")),
    ] {
        assert_eq!(Folder::with("k.csv", text).import().outline(&[]), due.outline(&[]));
    }
}
