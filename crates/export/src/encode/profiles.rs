//! Requests of profiles. Each has a dictionary of its own, and the same samples twice: as GPU time and as counts.

use std::hash::{BuildHasher, RandomState};

use rocm_otel_model::{Profile, Sample};

use super::buffer::Buffer;
use super::common::Envelope;
use super::dictionary::{Dictionary, Mark, index, indices};
use super::json::Json;
use super::protobuf::Protobuf;
use super::writer::{Field, Writer};
use super::{Format, Limits};

const PROFILES: Envelope = Envelope {
    resources: Field(1, "resourceProfiles"),
    scopes: Field(2, "scopeProfiles"),
    items: Field(2, "profiles"),
};
const SAMPLES: Field = Field(2, "samples");
/// How much the lengths of the messages around the samples and the tables may grow as those fill.
const LENGTH_BYTES: usize = 20;

struct SampleType {
    name: &'static str,
    unit: &'static str,
    value: fn(&Sample) -> u64,
}

/// Viewers show the first by default.
const SAMPLE_TYPES: [SampleType; 2] = [
    SampleType { name: "gpu", unit: "nanoseconds", value: |sample| sample.nanoseconds },
    SampleType { name: "samples", unit: "count", value: |sample| sample.count },
];

/// Turns a profile into as many requests as the limits call for.
pub struct ProfileRequests<'a> {
    profile: &'a Profile,
    /// What is left to encode.
    samples: &'a [Sample],
    format: Format,
    limits: Limits,
}

/// A request's profile of one sample type.
struct Column {
    name: u32,
    unit: u32,
    value: fn(&Sample) -> u64,
    samples: Buffer,
}

impl<'a> ProfileRequests<'a> {
    /// A profile without samples makes no request.
    pub fn new(profile: &'a Profile, format: Format, limits: Limits) -> Self {
        Self { profile, samples: &profile.samples, format, limits }
    }

    /// Replaces the contents of `out` by the next request, and says how many samples it holds.
    pub fn next_into(&mut self, out: &mut Vec<u8>) -> Option<usize> {
        (!self.samples.is_empty()).then(|| match self.format {
            Format::Protobuf => Buffer::fill(out, |out| self.request::<Protobuf>(out)),
            Format::Json => Buffer::fill(out, |out| self.request::<Json>(out)),
        })
    }

    fn request<W: Writer>(&mut self, out: &mut Buffer) -> usize {
        let mut dictionary = Dictionary::<W>::new();
        let mut columns = SAMPLE_TYPES.map(|SampleType { name, unit, value }| {
            let (name, unit) = (dictionary.string(name), dictionary.string(unit));
            Column { name, unit, value, samples: Buffer::default() }
        });
        let (mut mark, mut held) = (dictionary.mark(), 0);
        // A request without samples shows what the resource and the other fields take.
        self.write(out, &columns, &dictionary, &mark);
        let room = (self.limits.request_bytes).saturating_sub(out.len() + LENGTH_BYTES) + dictionary.bytes();
        while let Some((next, rest)) = self.samples.split_first() {
            let lengths = columns.each_ref().map(|column| column.samples.len());
            add(next, &mut columns, &mut dictionary);
            let bytes = dictionary.bytes() + columns.iter().map(|column| column.samples.len()).sum::<usize>();
            if held > 0 && bytes > room {
                columns.iter_mut().zip(lengths).for_each(|(column, length)| column.samples.truncate(length));
                break;
            }
            (mark, held, self.samples) = (dictionary.mark(), held + 1, rest);
        }
        out.truncate(0);
        self.write(out, &columns, &dictionary, &mark);
        held
    }

    fn write<W: Writer>(
        &self,
        out: &mut Buffer,
        columns: &[Column],
        dictionary: &Dictionary<W>,
        mark: &Mark,
    ) {
        W::root(out, |out| {
            W::list(out, PROFILES.resources, |out| {
                PROFILES.resource::<W>(out, &self.profile.resource, |out| {
                    for column in columns {
                        W::item::<3>(out, PROFILES.items, |out| profile::<W>(out, self.profile, column));
                    }
                });
            });
            W::message(out, Field(2, "dictionary"), |out| dictionary.write(out, mark));
        });
    }
}

fn add<'a, W: Writer>(sample: &'a Sample, columns: &mut [Column], dictionary: &mut Dictionary<'a, W>) {
    let (stack, link) = (dictionary.stack(&sample.frames), dictionary.link(sample.link));
    let attributes: Vec<_> =
        sample.attributes.iter().map(|(key, it)| dictionary.attribute(key, it)).collect();
    for Column { value, samples, .. } in columns {
        W::item::<1>(samples, SAMPLES, |out| {
            index::<W>(out, Field(1, "stackIndex"), stack);
            indices::<W>(out, Field(2, "attributeIndices"), &attributes);
            index::<W>(out, Field(3, "linkIndex"), link);
            W::uint64s(out, Field(4, "values"), &[signed(value(sample)) as u64]);
        });
    }
}

fn profile<W: Writer>(out: &mut Buffer, profile: &Profile, column: &Column) {
    W::message(out, Field(1, "sampleType"), |out| {
        index::<W>(out, Field(1, "typeStrindex"), column.name);
        index::<W>(out, Field(2, "unitStrindex"), column.unit);
    });
    W::list(out, SAMPLES, |out| W::items(out, column.samples.as_slice()));
    W::fixed64(out, Field(3, "timeUnixNano"), profile.start_unix_ns);
    W::int64(
        out,
        Field(4, "durationNano"),
        signed(profile.end_unix_ns.saturating_sub(profile.start_unix_ns)),
    );
    W::id(out, Field(7, "profileId"), new_id(profile));
}

/// OTLP's integers are signed, so this saturates.
fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// Each hasher has other keys. Forked workers inherit those, so their ids and their times set them apart.
fn new_id(profile: &Profile) -> [u8; 16] {
    let random = || u128::from(RandomState::new().hash_one((std::process::id(), profile.end_unix_ns)));
    (random() << 64 | random()).max(1).to_be_bytes()
}
