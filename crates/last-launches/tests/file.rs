//! What is written can be read, however the file is kept, and damage is an error at worst.

use std::fs;
use std::path::PathBuf;

use rocm_otel_last_launches::*;
use tempfile::TempDir;

fn create(mode: WriteMode) -> (TempDir, PathBuf, LastLaunches) {
    let folder = TempDir::new().unwrap();
    let file = LastLaunches::create(folder.path(), "7/a", &[("host.name", "one\ntwo".into())], mode).unwrap();
    file.name(30, Kind::Function, "hipLaunchKernel");
    file.name(31, Kind::Kernel, "gemm");
    let path = folder.path().join("last-launches-7_a.bin");
    (folder, path, file)
}

fn publish(file: &LastLaunches) {
    if !file.is_mapped() {
        file.copy_out(&mut Vec::new()).unwrap();
    }
}

#[test]
fn a_slot_has_its_last_32_launches_in_order_and_which_were_waited_for() {
    for mode in [WriteMode::MappedIfSafe, WriteMode::Copied] {
        let (_folder, path, file) = create(mode);
        let slot = file.claim(99).unwrap();
        (0..40)
            .for_each(|stream| slot.queue(PackedCall::on(Some((u16::from(stream < 10), stream))).named(31)));
        slot.waited(1, None);
        slot.waited(0, Some(20));
        slot.enter(PackedCall::on(None).named(30), Some(PackedCall::on(Some((0, 1))).named(31)));
        publish(&file);

        let contents = read(&path).unwrap();
        assert_eq!(contents.owner["host.name"], "one two");
        assert_eq!(contents.is_running, file.is_mapped().then_some(true));
        let [thread] = &contents.threads[..] else { panic!("{contents:?}") };
        let streams = |finished| thread.launches.iter().filter(move |it| it.finished == finished);
        assert_eq!(streams(true).map(|it| it.stream.unwrap().1).collect::<Vec<_>>(), [8, 9, 20]);
        assert!(streams(false).map(|it| it.stream.unwrap().1).eq((10..40).filter(|it| *it != 20)));
        assert_eq!(thread.call.as_ref().unwrap().name, Some((Kind::Function, "hipLaunchKernel".into())));
        assert_eq!(thread.launching.as_ref().unwrap().name, Some((Kind::Kernel, "gemm".into())));

        file.set_paused(true);
        publish(&file);
        assert_eq!(read(&path).unwrap().threads, []);
    }
}

#[test]
fn threads_and_names_past_the_room_are_left_out_and_an_ended_threads_slot_is_reused_last() {
    let (_folder, path, file) = create(WriteMode::MappedIfSafe);
    (100..10_000).for_each(|number| file.name(number, Kind::Kernel, &"k".repeat(10_240)));
    let mut slots: Vec<_> = (1..=2_560).filter_map(|thread| file.claim(thread)).collect();
    slots.iter().for_each(|slot| slot.queue(PackedCall::on(None).named(100)));
    drop(slots.remove(0));
    let late = file.claim(3_001).unwrap();
    late.queue(PackedCall::on(None).named(1_999));
    publish(&file);

    let contents = read(&path).unwrap();
    assert_eq!((contents.threads.len(), contents.threads_left_out), (256, 2_560 - 256));
    assert_eq!(contents.threads[0].id, 3_001);
    assert_eq!(contents.threads[0].launches, [Entry { name: None, stream: None, finished: false }]);
    assert_eq!(contents.threads[1].launches[0].name, Some((Kind::Kernel, "k".repeat(1_024))));
}

#[test]
fn the_count_of_kernels_outlasts_threads_and_any_ending_but_an_orderly_one() {
    for mode in [WriteMode::MappedIfSafe, WriteMode::Copied] {
        let (_folder, path, file) = create(mode);
        (1..=3_000).for_each(|thread| file.claim(thread).unwrap().count_kernel());
        for (of_all, ending, kernels) in
            [(2_000, Ending::Terminated, 3_000), (4_000, Ending::Unwritten, 4_000)]
        {
            file.set_kernels(of_all);
            file.close(ending).unwrap();
            let contents = read(&path).unwrap();
            assert_eq!((contents.ending, contents.kernels), (ending, Some(kernels)));
        }
        file.close(Ending::Orderly).unwrap();
        assert!(!path.exists());
    }
}

/// Built from the format's description, so that a change of the writer and the reader alike fails it.
fn version_1() -> Vec<u8> {
    let mut bytes = vec![0; 86_016 + 16];
    let mut put = |word: usize, value: &[u8]| bytes[8 * word..][..value.len()].copy_from_slice(value);
    put(0, b"ROCMLAST\x01");
    put(4, &[2]);
    put(8, b"process.pid=7\n");
    put(512, &[9]);
    put(513, &[1]);
    put(520, &(5u64 << 44 | 1 << 32 | 3).to_le_bytes());
    put(10_752, b"\x04\0\x02\0\x05\0\0\0gemm");
    bytes
}

#[test]
fn version_1_is_read_and_a_later_one_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut bytes = version_1();
    fs::write(&file, &bytes).unwrap();
    let launches =
        vec![Entry { name: Some((Kind::Kernel, "gemm".into())), stream: Some((1, 3)), finished: false }];
    let contents = read(file.path()).unwrap();
    assert_eq!(contents.owner["process.pid"], "7");
    assert_eq!(contents.threads, [Thread { id: 9, call: None, launching: None, launches }]);
    assert_eq!((contents.ending, contents.kernels), (Ending::Abrupt, None));
    bytes[8] = 3;
    fs::write(&file, &bytes).unwrap();
    assert!(read(file.path()).unwrap_err().to_string().contains("version 3"));
}

#[test]
fn any_damage_gives_bounded_contents_or_names_its_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for seed in 0..100 {
        let (mut bytes, mut random) = (version_1(), fastrand::Rng::with_seed(seed));
        for _ in 0..8 {
            let start = [0, 4_096, 86_016][random.usize(..3)];
            bytes[start + random.usize(..if start > 4_096 { 16 } else { 200 })] = random.u8(..);
        }
        bytes.truncate(if random.bool() { usize::MAX } else { random.usize(..bytes.len()) });
        fs::write(&file, &bytes).unwrap();
        match read(file.path()) {
            Ok(contents) => assert!(contents.threads.iter().all(|it| it.launches.len() <= 32), "seed {seed}"),
            Err(why) => assert_eq!(why.kind(), std::io::ErrorKind::InvalidData, "seed {seed}"),
        }
    }
}
