//! Seeded properties of the readers.

use fastrand::Rng;

use crate::support::{Folder, emit, gzip, read};
use crate::synthetic::{MARKER, Run};
use crate::writers::profilers_csv;

#[test]
fn every_format_gives_the_run_that_was_written() {
    for seed in 0..40 {
        let run = Run::random(&mut Rng::with_seed(seed), 40);
        let (json, csv) = (Folder::with("a", run.json()).import(), Folder::new());
        for kernel in &run.kernels {
            let offset = json.spans.iter().map(|span| span.start).min().unwrap()
                - run.regions.iter().map(|it| it.when.start).min().unwrap();
            let span = json
                .of_type("kernel")
                .into_iter()
                .find(|span| span.start == kernel.when.start + offset)
                .unwrap();
            let launcher = run.regions.iter().find(|region| region.when.id == kernel.when.id);
            assert_eq!(
                json.parent(span).name,
                launcher.map_or("gpu activity", |region| &region.name),
                "seed {seed}"
            );
            assert!(
                launcher.is_none_or(|region| json.parent(span).start == region.when.start + offset),
                "seed {seed}"
            );
        }
        assert_eq!(
            json.markers(),
            run.regions.iter().filter(|region| region.domain == MARKER).count(),
            "seed {seed}"
        );
        assert_eq!(json.total("rocm.copy.io"), 4_096.0 * run.copies.len() as f64, "seed {seed}");
        assert_eq!(Folder::with("a", run.rocpd("")).import().outline(&[]), json.outline(&[]), "seed {seed}");
        run.write_csv(&csv, "");
        assert_eq!(csv.import().outline(&[]), json.outline(&["rocm.copy.bytes"]), "seed {seed}");
    }
}

#[test]
fn json_reads_alike_wherever_its_window_ends_and_however_it_is_spaced() {
    let run = Run::random(&mut Rng::with_seed(3), 40);
    let due = Folder::with("a", run.json()).import().outline(&[]);
    let value: serde_json::Value = serde_json::from_str(&run.json()).unwrap();
    let pretty = format!("{value:#}")
        .replace("\": {", "\" : {")
        .replace('😀', "\\ud83d\\ude00")
        .replace('ö', "\\u00f6");
    for seed in 0..60 {
        let text = if seed % 2 == 0 { run.json() } else { pretty.clone() };
        // The first read of the file gives 4,096 bytes.
        let padded = format!("{{{}{}", " ".repeat(Rng::with_seed(seed).usize(..4_096)), &text[1..]);
        assert_eq!(Folder::with("a", padded).import().outline(&[]), due, "seed {seed}");
    }
}

fn samples(rng: &mut Rng) -> Vec<Vec<u8>> {
    let mut run = Run::random(rng, 40);
    run.spill(64);
    let tables = run.tables().into_iter().map(|(_, rows)| profilers_csv(&rows).into_bytes());
    [run.json().into_bytes(), gzip(run.json()), run.rocpd("")].into_iter().chain(tables).collect()
}

#[test]
fn truncated_json_and_databases_are_always_refused() {
    let (rng, folder) = (&mut Rng::with_seed(5), Folder::new());
    for sample in &samples(rng)[..3] {
        for _ in 0..100 {
            let length = rng.usize(16..sample.len());
            let errors = read(&folder.write("cut", &sample[..length])).errors;
            assert!(errors.len() == 1 && errors[0].to_string().contains("truncated"), "{length}: {errors:?}");
        }
    }
}

#[test]
fn any_damage_gives_an_error_or_a_valid_trace() {
    const WORDS: [&str; 8] = ["0", "\"", ",", "\n", "18446744073709551615", "4000000000000000000", "-1", "{"];
    let (folder, mut outcomes) = (Folder::new(), [0; 2]);
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        for mut bytes in samples(rng).into_iter().flat_map(|sample| vec![sample; 6]) {
            let filled: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at] != 0).collect();
            for _ in 0..rng.u32(1..4) {
                let at = (*rng.choice(&filled).unwrap()).min(bytes.len() - 1);
                let digits = bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                match rng.u32(..3) {
                    0 => drop(bytes.splice(at..at + digits, rng.choice(WORDS).unwrap().bytes())),
                    1 if digits > 0 => bytes[at] = rng.u8(b'0'..=b'9'),
                    _ => bytes[at] = rng.u8(..),
                }
            }
            let capture = read(&folder.write("damaged", bytes));
            outcomes[capture.errors.len()] += 1;
            let output = emit(capture, &[]);
            assert!(
                output
                    .spans
                    .iter()
                    .all(|span| span.start <= span.end && output.path(span).starts_with("gpu activity")),
                "seed {seed}"
            );
            assert_eq!(output.markers() as u64, output.counts.markers, "seed {seed}");
        }
    }
    assert!(outcomes.iter().all(|count| *count > 100), "{outcomes:?}");
}
