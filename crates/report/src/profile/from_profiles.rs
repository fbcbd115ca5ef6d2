//! Adds the samples of OTLP profiles.

use rocm_otel_import::otlp::profiles::{Dictionary, Location, ResourceProfiles};
use rocm_otel_model::FrameType;
use rocm_otel_model::names::attr;

use super::{COUNT, CodeLocation, Cost, Frame, Map, Profile, SpanIds, TIME};

/// Adds the profiles of one resource, and returns whether they hold any GPU time.
pub fn add(profile: &mut Profile, group: &ResourceProfiles, dictionary: &Dictionary) -> bool {
    // A profile has one sample type, so the time and the count of a sample come apart.
    let mut samples: Map<(usize, &[usize], usize), Cost> = Map::default();
    for part in group.profiles() {
        let (nanoseconds, count) = match dictionary.sample_type(part) {
            TIME => (1.0, 0.0),
            COUNT => (0.0, 1.0),
            _ => continue,
        };
        let start = part.time_unix_nano.0;
        profile.extent.include(start, start.saturating_add(part.duration_nano.0));
        for sample in &part.samples {
            let value: f64 = sample.values.iter().map(|value| value.0 as f64).sum();
            *samples
                .entry((sample.stack_index, &sample.attribute_indices, sample.link_index))
                .or_default() += Cost { nanoseconds: nanoseconds * value, count: count * value };
        }
    }
    // Other profilers count samples too.
    if !group.profiles().any(|part| dictionary.sample_type(part) == TIME) {
        return false;
    }

    let frames: Vec<_> = dictionary.location_table.iter().map(|it| frames(profile, it, dictionary)).collect();
    let mut stacks = Map::default();
    for ((stack, attributes, link), cost) in samples {
        let locations = dictionary.stack_table[stack].location_indices.iter().rev();
        let outermost_first = locations.flat_map(|&location| frames[location].iter().rev().copied());
        let node = *stacks.entry(stack).or_insert_with(|| profile.tree.add(outermost_first));
        let origin = profile.origin(|key| dictionary.text(attributes, key));
        let link = (link > 0).then(|| &dictionary.link_table[link]);
        profile.add(node, origin, cost, link.and_then(|it| SpanIds::parse(&it.trace_id, &it.span_id)));
    }
    true
}

/// The frames of a location, the innermost first. It has several where functions were inlined.
fn frames(profile: &mut Profile, location: &Location, dictionary: &Dictionary) -> Vec<Frame> {
    let name = dictionary.text(&location.attribute_indices, attr::PROFILE_FRAME_TYPE);
    let frame_type = FrameType::ALL.into_iter().find(|it| it.as_str() == name).unwrap_or(FrameType::Native);
    let frames = location.lines.iter().map(|line| {
        let function = &dictionary.function_table[line.function_index];
        let [function, file] = [function.name_strindex, function.filename_strindex]
            .map(|index| profile.strings.number(dictionary.string(index)));
        Frame {
            frame_type,
            location: CodeLocation { function, file, line: line.line.0.try_into().unwrap_or(0) },
        }
    });
    frames.collect()
}
