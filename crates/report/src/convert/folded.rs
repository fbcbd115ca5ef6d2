//! Folded stacks: on each line the frames from the outermost on, with semicolons between them, and the nanoseconds.

use std::io::{self, Write};

use itertools::Itertools;
use rocm_otel_model::Printable;

use super::{Conversion, Format};
use crate::profile::{Frame, Profile};

pub const FORMAT: Format = Format {
    name: "folded",
    description: "GPU time by stack as lines of text, for flamegraph.pl and speedscope",
    read: |files, errors| Conversion::of_profile(files, errors, write),
};

/// What stands for a frame without a name, since the format has no empty ones.
const UNKNOWN: &str = "[unknown]";

fn write(profile: &Profile, file: &mut dyn Write) -> io::Result<()> {
    let labels = profile.tree.frames.iter().map(|frame| label(profile, frame)).collect_vec();
    let mut path = Vec::new();
    for visit in profile.walk() {
        path.truncate(visit.depth.saturating_sub(1));
        path.extend(visit.frame.map(|frame| &labels[frame]));
        if let Some(stack) = profile.stacks.get(&visit.node) {
            let frames = if path.is_empty() { UNKNOWN.to_owned() } else { path.iter().join(";") };
            writeln!(file, "{frames} {:.0}", stack.total().nanoseconds)?;
        }
    }
    Ok(())
}

/// `function (file:line)`, with whatever would end the frame or the line escaped.
fn label(profile: &Profile, frame: &Frame) -> String {
    let name = Some(profile.strings.text(frame.location.function)).filter(|name| !name.trim().is_empty());
    let (name, place) = (name.unwrap_or(UNKNOWN), profile.place(frame.location));
    let label = if place.is_empty() { name.to_owned() } else { format!("{name} ({place})") };
    Printable(&label).to_string().replace(';', r"\u{3b}")
}
