//! Profiles, with every index into their dictionary looked up.

mod json;

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::profiles::v1development as otlp;
use prost::Message;

use crate::Attributes;

/// The samples of one type in one request.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Profile {
    pub resource: Arc<Attributes>,
    pub id: u128,
    /// `gpu` or `samples`.
    pub sample_type: String,
    pub unit: String,
    pub start: u64,
    pub duration: u64,
    pub samples: Vec<Sample>,
}

/// One value of a stack.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Sample {
    /// The leaf first.
    pub frames: Vec<Arc<Frame>>,
    pub attributes: Attributes,
    pub value: u64,
    /// A trace id and a span id.
    pub link: Option<(u128, u64)>,
}

/// A location with its one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Frame {
    pub frame_type: String,
    pub function: String,
    pub file: String,
    pub line: u32,
}

impl Profile {
    /// Decodes a request or a line. It fails the test unless each table of the dictionary begins with its zero
    /// value, and has no entry that is repeated or unused.
    pub fn decode(body: &[u8], json: bool) -> Vec<Self> {
        let data = match json {
            true => json::profiles_data(&serde_json::from_slice(body).expect("malformed JSON")),
            false => otlp::ProfilesData::decode(body).expect("malformed OTLP protobuf"),
        };
        // `doctor` sends an empty request.
        if data == otlp::ProfilesData::default() {
            return Vec::new();
        }
        let dictionary = Dictionary::new(data.dictionary.expect("no dictionary"));
        let mut profiles = Vec::new();
        for group in data.resource_profiles {
            let pairs = group.resource.unwrap_or_default().attributes.into_iter();
            let resource = Arc::new(Attributes::decode(pairs.map(|pair| dictionary.pair(pair)).collect()));
            let own = group.scope_profiles.iter().flat_map(|scope| &scope.profiles);
            profiles.extend(own.map(|profile| dictionary.profile(profile, &resource)));
        }
        dictionary.assert_all_used();
        profiles
    }
}

/// A table that remembers which entries were looked up.
struct Table<T> {
    entries: Vec<T>,
    used: RefCell<Vec<bool>>,
}

impl<T: Message + PartialEq + std::fmt::Debug> Table<T> {
    fn new(entries: Vec<T>, zero: T) -> Self {
        assert_eq!(entries.first(), Some(&zero), "a table does not begin with its zero value");
        let mut seen = HashSet::new();
        assert_eq!(entries.iter().find(|it| !seen.insert(it.encode_to_vec())), None, "an entry is repeated");
        Self { used: RefCell::new((0..entries.len()).map(|index| index == 0).collect()), entries }
    }

    fn get(&self, index: i32) -> &T {
        self.used.borrow_mut()[index as usize] = true;
        &self.entries[index as usize]
    }

    fn assert_all_used(&self) {
        let unused = self.used.borrow().iter().position(|&used| !used);
        assert_eq!(unused.map(|index| &self.entries[index]), None, "an entry is unused");
    }
}

struct Dictionary {
    mappings: Table<otlp::Mapping>,
    locations: Table<otlp::Location>,
    functions: Table<otlp::Function>,
    links: Table<otlp::Link>,
    strings: Table<String>,
    attributes: Table<otlp::KeyValueAndUnit>,
    stacks: Table<otlp::Stack>,
    /// What each location has been decoded to.
    frames: RefCell<Vec<Option<Arc<Frame>>>>,
}

impl Dictionary {
    fn new(mut tables: otlp::ProfilesDictionary) -> Self {
        // The Collector gives the zero attribute an empty value, which means the same as none.
        for attribute in &mut tables.attribute_table {
            attribute.value.take_if(|value| value.value.is_none());
        }
        // The zero link may have ids of zeros, or none, as the Collector writes it.
        let zeros = otlp::Link { trace_id: vec![0; 16], span_id: vec![0; 8] };
        let no_link = tables.link_table.first().filter(|&link| *link == zeros).cloned().unwrap_or_default();
        Self {
            frames: RefCell::new(vec![None; tables.location_table.len()]),
            mappings: Table::new(tables.mapping_table, Default::default()),
            locations: Table::new(tables.location_table, Default::default()),
            functions: Table::new(tables.function_table, Default::default()),
            links: Table::new(tables.link_table, no_link),
            strings: Table::new(tables.string_table, String::new()),
            attributes: Table::new(tables.attribute_table, Default::default()),
            stacks: Table::new(tables.stack_table, Default::default()),
        }
    }

    fn assert_all_used(&self) {
        self.mappings.assert_all_used();
        self.locations.assert_all_used();
        self.functions.assert_all_used();
        self.links.assert_all_used();
        self.strings.assert_all_used();
        self.attributes.assert_all_used();
        self.stacks.assert_all_used();
    }

    fn profile(&self, profile: &otlp::Profile, resource: &Arc<Attributes>) -> Profile {
        let sample_type = profile.sample_type.expect("no sample type");
        Profile {
            resource: Arc::clone(resource),
            id: u128::from_be_bytes(profile.profile_id[..].try_into().unwrap()),
            sample_type: self.strings.get(sample_type.type_strindex).clone(),
            unit: self.strings.get(sample_type.unit_strindex).clone(),
            start: profile.time_unix_nano,
            duration: profile.duration_nano,
            samples: profile.samples.iter().map(|sample| self.sample(sample)).collect(),
        }
    }

    fn sample(&self, sample: &otlp::Sample) -> Sample {
        let [value] = sample.values[..] else { panic!("not one value in {sample:?}") };
        let ids = |otlp::Link { trace_id, span_id }: &otlp::Link| {
            (
                u128::from_be_bytes(trace_id[..].try_into().unwrap()),
                u64::from_be_bytes(span_id[..].try_into().unwrap()),
            )
        };
        let locations = &self.stacks.get(sample.stack_index).location_indices;
        Sample {
            frames: locations.iter().map(|&location| self.frame(location)).collect(),
            attributes: self.attributes(&sample.attribute_indices),
            value: value.try_into().unwrap(),
            link: (sample.link_index != 0).then(|| ids(self.links.get(sample.link_index))),
        }
    }

    fn frame(&self, index: i32) -> Arc<Frame> {
        let decode = || {
            let location = self.locations.get(index);
            let [line] = &location.lines[..] else { panic!("not one line in {location:?}") };
            let function = self.functions.get(line.function_index);
            Arc::new(Frame {
                frame_type: self
                    .attributes(&location.attribute_indices)
                    .text("profile.frame.type")
                    .to_owned(),
                function: self.strings.get(function.name_strindex).clone(),
                file: self.strings.get(function.filename_strindex).clone(),
                line: line.line.try_into().unwrap(),
            })
        };
        Arc::clone(self.frames.borrow_mut()[index as usize].get_or_insert_with(decode))
    }

    fn attributes(&self, indices: &[i32]) -> Attributes {
        let pairs = indices.iter().map(|&index| {
            let otlp::KeyValueAndUnit { key_strindex, value, .. } = self.attributes.get(index).clone();
            self.pair(KeyValue { key: String::new(), key_strindex, value })
        });
        Attributes::decode(pairs.collect())
    }

    /// Spells out a key and a value that are in the table of strings, where the Collector puts a resource's too.
    fn pair(&self, mut pair: KeyValue) -> KeyValue {
        pair.key += self.strings.get(pair.key_strindex);
        if let Some(AnyValue { value: Some(value) }) = &mut pair.value
            && let any_value::Value::StringValueStrindex(index) = *value
        {
            *value = any_value::Value::StringValue(self.strings.get(index).clone());
        }
        pair
    }
}
