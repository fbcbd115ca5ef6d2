//! Symbols that no compiler wrote.

use rocm_otel_kernel_name::{FULL_NAME_BYTES, KernelName, Namer, SHORT_NAME_CHARS};

/// Describes each symbol with most of a default thread's stack, and checks what holds for any name.
fn describe_all(symbols: Vec<Vec<u8>>) -> Vec<KernelName> {
    let work = move || symbols.iter().map(|symbol| Namer::default().describe(symbol)).collect::<Vec<_>>();
    let names = std::thread::Builder::new().stack_size(1792 << 10).spawn(work).unwrap().join().unwrap();
    for name in &names {
        assert!((1..=SHORT_NAME_CHARS).contains(&name.short.chars().count()), "{name:?}");
        assert!((1..=FULL_NAME_BYTES).contains(&name.full.len()), "{name:?}");
        assert!(!name.short.contains(char::is_control) && !name.full.contains(char::is_control), "{name:?}");
        assert_eq!(name.id.len(), 16);
    }
    names
}

#[test]
fn bytes_that_are_not_text_stay_harmless() {
    let symbols = [b"a\x1b[2J\n\xff\0b".as_slice(), b"", b".kd", "x\u{202e}y".as_bytes(), "_Z1é".as_bytes()];
    let names = describe_all(symbols.map(Vec::from).into());
    assert_eq!(&*names[0].short, "a\u{fffd}[2J\u{fffd}\u{fffd}\u{fffd}b");
    assert_eq!(&*names[1].short, "unknown");
    assert_eq!(&*names[3].short, "x\u{fffd}y");
}

#[test]
fn long_names_are_cut_between_characters() {
    let names =
        describe_all((0..3).map(|shift| ("x".repeat(shift) + &"語".repeat(100_000)).into()).collect());
    assert!(names.iter().all(|name| name.full.ends_with("語…")));
}

#[test]
fn deep_or_explosive_symbols_still_show_their_function() {
    let mut symbols = Vec::new();
    for unit in [
        "1aI",
        "N1aI",
        "P",
        "J",
        "XadL_Z1aI",
        "N1acvT_I",
        "Z1aI",
        "DTcl",
        "Xng",
        "PF",
        "N1aUl",
        "1aIL",
        "CI1",
        "Xnw",
    ] {
        symbols.extend([12, 30, 5000].map(|count| format!("_Z4deepI{}", unit.repeat(count))));
    }
    // Well formed but for a back-reference to nothing, which makes the demangler try everything again.
    for (open, close) in [
        ("1aIL", "0EE"),
        ("XadL_Z1aI", "EEE"),
        ("Z1aEUl", "E_"),
        ("St1aI", "E"),
        ("SaI", "E"),
        ("DTsr1aI", "EE1bE"),
    ] {
        symbols.extend(
            [4, 12, 20].map(|count| format!("_Z4deepI{}SZZ_{}Ev", open.repeat(count), close.repeat(count))),
        );
    }
    // Each parameter is twice as long as the one before.
    let doubling: String = ('0'..='9').chain('A'..='Z').map(|id| format!("S_IS{id}_S{id}_E")).collect();
    symbols.push(format!("_Z4deep1a1b{doubling}"));
    for name in describe_all(symbols.into_iter().map(Vec::from).collect()) {
        assert_eq!(&*name.short, "deep");
    }
}

#[test]
fn damaged_symbols_keep_to_the_limits() {
    let original =
        b"_ZN4vllm18act_and_mul_kernelIN3c108BFloat16ETnPFT_RKS3_EXadL_ZNS_11silu_kernelIS2_EES3_S5_EELb1EEEvPS3_PS4_i";
    let mut state = 1_u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % limit
    };
    let damage = |_| {
        let mut symbol = original.to_vec();
        for _ in 0..=below(4) {
            let byte = if below(8) == 0 { below(256) as u8 } else { original[below(original.len())] };
            symbol[below(original.len())] = byte;
        }
        symbol
    };
    assert_eq!(describe_all((0..2000).map(damage).collect()).len(), 2000);
}

#[test]
fn thousands_of_template_arguments_keep_the_short_name_and_change_the_id() {
    let name =
        |last| format!("void elementwise_kernel<AddFunctor, {}{last}>(int)", "T, ".repeat(5_120)).into();
    let names = describe_all(vec![name("A"), name("B"), b"void elementwise_kernel<AddFunctor>(int)".into()]);
    assert!(names[0].short == names[2].short && names[0].short.contains("Add"), "{:?}", names[0].short);
    assert_ne!(names[0].id, names[1].id);
}
