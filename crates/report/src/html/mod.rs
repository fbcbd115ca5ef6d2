//! Writes the HTML page: the files of `page/`, and the run's data in base64, so that no name can inject markup.

mod excerpt;
mod payload;
mod stacks;
mod utilisation;

use std::io::{self, BufWriter, Write};

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::profile::Profile;
use crate::summary::Summary;
pub use excerpt::Excerpt;

macro_rules! page {
    ($($file:literal),*) => { concat!($(include_str!(concat!("page/", $file))),*) };
}

const TEMPLATE: &str = page!("page.html");
const STYLE: &str = page!("colours.css", "frame.css", "flame.css", "panels.css");
const SCRIPT: &str = page!(
    "format.js",
    "dom.js",
    "theme.js",
    "names.js",
    "slow.js",
    "spans.js",
    "curve.js",
    "gpus.js",
    "layout.js",
    "viewport.js",
    "view.js",
    "raster.js",
    "painter.js",
    "timeline.js",
    "overview.js",
    "pointer.js",
    "stacks.js",
    "flame.js",
    "flame-graph.js",
    "stage.js",
    "controls.js",
    "query.js",
    "search.js",
    "finders.js",
    "facts.js",
    "details.js",
    "busy-details.js",
    "rank-details.js",
    "frame-details.js",
    "table.js",
    "tabs.js",
    "cause-panels.js",
    "panels.js",
    "heading.js",
    "address.js",
    "main.js"
);

pub fn write(
    summary: &Summary,
    excerpt: &mut Excerpt,
    profile: &Profile,
    file: impl Write,
) -> io::Result<()> {
    let page =
        TEMPLATE.replace("/* style */", STYLE).replace("/* script */", &format!("'use strict';\n{SCRIPT}"));
    let (before, after) = page.split_once("/* data */").expect("the template has a place for the data");
    let mut file = BufWriter::new(file);
    file.write_all(before.as_bytes())?;
    let encoder = GzEncoder::new(EncoderWriter::new(file, &STANDARD), Compression::new(2));
    let mut data = BufWriter::with_capacity(1 << 16, encoder);
    payload::write(summary, excerpt, profile, &mut data)?;
    let mut file = data.into_inner()?.finish()?.finish()?;
    file.write_all(after.as_bytes())?;
    file.flush()
}
