//! The table of names belongs to the process, so the test that fills it has a process of its own.

use rocm_otel_model::Symbol;

#[test]
fn long_names_past_16_mib_overflow_and_known_and_essential_ones_still_fit() {
    let long = |number: usize| Symbol::new(&format!("{number:04}").repeat(1 << 14));
    let kept: Vec<_> = (0..2_560).map(long).filter(|symbol| *symbol != Symbol::overflow()).collect();
    assert_eq!((kept.len(), long(0)), (256, kept[0]));
    assert_eq!(Symbol::essential("hipFree").as_str(), "hipFree");
}
