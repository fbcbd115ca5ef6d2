//! pprof's format: a gzipped `perftools.profiles.Profile`.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::Message;

use super::{Conversion, Format};
use crate::profile::{COUNT, Cost, Profile, SpanIds, TIME};
use crate::strings::Strings;

pub const FORMAT: Format = Format {
    name: "pprof",
    description: "GPU time by stack as gzipped protobuf, for pprof and Pyroscope",
    read: |files, errors| Conversion::of_profile(files, errors, write),
};

/// The id of the only mapping, which tells pprof that there is nothing to symbolise.
const MAPPING: u64 = 1;

fn write(profile: &Profile, file: &mut dyn Write) -> io::Result<()> {
    let mut file = GzEncoder::new(file, Compression::default());
    let mut strings = Strings::default();
    let mut number = |text: &str| i64::from(strings.number(text));

    // Messages that follow each other are merged, so the samples need not all be held at once.
    for (&leaf, stack) in &profile.stacks {
        let location_id: Vec<_> = profile.tree.stack(leaf).map(|frame| frame as u64 + 1).collect();
        let mut sample = |cost: Cost, link: Option<SpanIds>| {
            let ids = link.into_iter().flat_map(|SpanIds { trace, span }| {
                [
                    ("span_id", format!("{span:016x}")),
                    ("trace_id", format!("{:032x}", u128::from_be_bytes(trace))),
                ]
            });
            wire::Sample {
                location_id: location_id.clone(),
                value: [cost.count, cost.nanoseconds].map(|value| value.round() as i64).into(),
                label: ids.map(|(key, id)| wire::Label { key: number(key), str: number(&id) }).collect(),
            }
        };
        let linked = stack.linked.iter().map(|&(link, cost)| (cost, Some(link)));
        let costs = linked.chain([(stack.unlinked, None)]);
        let samples = costs.map(|(cost, link)| sample(cost, link)).filter(|it| it.value != [0, 0]);
        file.write_all(&wire::Profile { sample: samples.collect(), ..Default::default() }.encode_to_vec())?;
    }

    let mut functions = IndexSet::new();
    let locations = profile.tree.frames.iter().zip(1..).map(|(frame, id)| {
        let function_id = functions.insert_full((frame.location.function, frame.location.file)).0 as u64 + 1;
        let line = vec![wire::Line { function_id, line: frame.location.line.into() }];
        wire::Location { id, mapping_id: MAPPING, line }
    });
    let location = locations.collect();
    let functions = functions.into_iter().zip(1..).map(|((name, file), id)| {
        let [name, filename] = [name, file].map(|text| number(profile.strings.text(text)));
        wire::Function { id, name, filename }
    });
    let function = functions.collect();
    let sample_type =
        [COUNT, TIME].map(|(name, unit)| wire::ValueType { r#type: number(name), unit: number(unit) });
    let (start, end) = profile.extent.0.unwrap_or_default();
    let rest = wire::Profile {
        sample_type: sample_type.into(),
        sample: Vec::new(),
        mapping: vec![wire::Mapping {
            id: MAPPING,
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
        }],
        location,
        function,
        time_nanos: start.try_into().unwrap_or(0),
        duration_nanos: (end - start).try_into().unwrap_or(0),
        default_sample_type: number(TIME.0),
        string_table: strings.iter().map(str::to_owned).collect(),
    };
    file.write_all(&rest.encode_to_vec())?;
    file.try_finish()
}

/// The fields of pprof's `profile.proto` that are written. Texts are indices into the string table.
mod wire {
    use prost::Message;

    #[derive(Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = 1)]
        pub sample_type: Vec<ValueType>,
        #[prost(message, repeated, tag = 2)]
        pub sample: Vec<Sample>,
        #[prost(message, repeated, tag = 3)]
        pub mapping: Vec<Mapping>,
        #[prost(message, repeated, tag = 4)]
        pub location: Vec<Location>,
        #[prost(message, repeated, tag = 5)]
        pub function: Vec<Function>,
        #[prost(string, repeated, tag = 6)]
        pub string_table: Vec<String>,
        #[prost(int64, tag = 9)]
        pub time_nanos: i64,
        #[prost(int64, tag = 10)]
        pub duration_nanos: i64,
        #[prost(int64, tag = 14)]
        pub default_sample_type: i64,
    }

    #[derive(Message)]
    pub struct ValueType {
        #[prost(int64, tag = 1)]
        pub r#type: i64,
        #[prost(int64, tag = 2)]
        pub unit: i64,
    }

    #[derive(Message)]
    pub struct Sample {
        #[prost(uint64, repeated, tag = 1)]
        pub location_id: Vec<u64>,
        #[prost(int64, repeated, tag = 2)]
        pub value: Vec<i64>,
        #[prost(message, repeated, tag = 3)]
        pub label: Vec<Label>,
    }

    #[derive(Message)]
    pub struct Label {
        #[prost(int64, tag = 1)]
        pub key: i64,
        #[prost(int64, tag = 2)]
        pub str: i64,
    }

    #[derive(Message)]
    pub struct Mapping {
        #[prost(uint64, tag = 1)]
        pub id: u64,
        #[prost(bool, tag = 7)]
        pub has_functions: bool,
        #[prost(bool, tag = 8)]
        pub has_filenames: bool,
        #[prost(bool, tag = 9)]
        pub has_line_numbers: bool,
    }

    #[derive(Message)]
    pub struct Location {
        #[prost(uint64, tag = 1)]
        pub id: u64,
        #[prost(uint64, tag = 2)]
        pub mapping_id: u64,
        #[prost(message, repeated, tag = 4)]
        pub line: Vec<Line>,
    }

    #[derive(Message)]
    pub struct Line {
        #[prost(uint64, tag = 1)]
        pub function_id: u64,
        #[prost(int64, tag = 2)]
        pub line: i64,
    }

    #[derive(Message)]
    pub struct Function {
        #[prost(uint64, tag = 1)]
        pub id: u64,
        #[prost(int64, tag = 2)]
        pub name: i64,
        #[prost(int64, tag = 4)]
        pub filename: i64,
    }
}
