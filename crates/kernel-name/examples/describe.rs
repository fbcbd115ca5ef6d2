//! Prints the id, category and short name of each symbol on standard input.

use std::io::{self, BufRead, Write};

fn main() -> io::Result<()> {
    let namer = rocm_otel_kernel_name::Namer::default();
    for symbol in io::stdin().lock().split(b'\n') {
        let name = namer.describe(&symbol?);
        writeln!(io::stdout(), "{} {:14} {}", name.id, name.category, name.short)?;
    }
    Ok(())
}
