//! The messages of profiles, which refer to the tables of their line's dictionary by index.
//!
//! [`read`](super::read) passes on only lines whose indices are in range, and the look-ups here rely on that.

use std::borrow::Cow;

use serde::Deserialize;

use super::{AnyValue, Integer, Line, Link, Resource, Text};

messages! {
    ResourceProfiles {
        resource: Resource<'a>,
        scope_profiles: Vec<ScopeProfiles>,
    }
    Dictionary {
        string_table: Vec<Text<'a>>,
        attribute_table: Vec<Attribute<'a>>,
        function_table: Vec<Function>,
        location_table: Vec<Location>,
        stack_table: Vec<Stack>,
        link_table: Vec<Link<'a>>,
    }
    Attribute {
        key_strindex: usize,
        value: AnyValue<'a>,
    }
}

/// Declares messages that hold no text.
macro_rules! indexed_messages {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase", expecting = "an object")]
        pub struct $name { $(pub $field: $type,)* }
    )*};
}

indexed_messages! {
    ScopeProfiles {
        profiles: Vec<Profile>,
    }
    Profile {
        sample_type: ValueType,
        samples: Vec<Sample>,
        time_unix_nano: Integer,
        duration_nano: Integer,
    }
    ValueType {
        type_strindex: usize,
        unit_strindex: usize,
    }
    Sample {
        stack_index: usize,
        attribute_indices: Vec<usize>,
        link_index: usize,
        values: Vec<Integer>,
    }
    Stack {
        location_indices: Vec<usize>,
    }
    Location {
        lines: Vec<SourceLine>,
        attribute_indices: Vec<usize>,
    }
    SourceLine {
        function_index: usize,
        line: Integer,
    }
    Function {
        name_strindex: usize,
        filename_strindex: usize,
    }
}

impl ResourceProfiles<'_> {
    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        self.scope_profiles.iter().flat_map(|scope| &scope.profiles)
    }
}

impl Dictionary<'_> {
    pub fn string(&self, index: usize) -> &str {
        &self.string_table[index].0
    }

    /// The value of `key` among the attributes with these indices, as text; empty if there is none.
    pub fn text(&self, indices: &[usize], key: &str) -> Cow<'_, str> {
        let mut attributes = indices.iter().map(|&index| &self.attribute_table[index]);
        let value = attributes.find(|it| self.string(it.key_strindex) == key).map(|it| &it.value);
        let text =
            value.map(|it| it.string_value_strindex.map_or_else(|| it.text(), |it| self.string(it).into()));
        text.unwrap_or_default()
    }

    /// The type and the unit of a profile's values.
    pub fn sample_type(&self, profile: &Profile) -> (&str, &str) {
        (self.string(profile.sample_type.type_strindex), self.string(profile.sample_type.unit_strindex))
    }
}

impl Line<'_> {
    /// Names the first index that is out of range.
    pub(super) fn check_indices(&self) -> Result<(), String> {
        let Dictionary {
            string_table,
            attribute_table,
            function_table,
            location_table,
            stack_table,
            link_table,
        } = &self.dictionary;
        let table = |name: &'static str, length: usize| {
            move |index: usize| {
                let error = || format!("index {index} is out of range for {name}, whose length is {length}");
                (index < length).then_some(()).ok_or_else(error)
            }
        };
        let string = table("stringTable", string_table.len());
        let attribute = table("attributeTable", attribute_table.len());
        let function = table("functionTable", function_table.len());
        let location = table("locationTable", location_table.len());
        let stack = table("stackTable", stack_table.len());
        // Index 0 means that there is no link, and is never looked up.
        let link = table("linkTable", link_table.len().max(1));

        for Attribute { key_strindex, value } in attribute_table {
            value.string_value_strindex.into_iter().chain([*key_strindex]).try_for_each(string)?;
        }
        function_table.iter().flat_map(|it| [it.name_strindex, it.filename_strindex]).try_for_each(string)?;
        for Location { lines, attribute_indices } in location_table {
            lines.iter().map(|line| line.function_index).try_for_each(function)?;
            attribute_indices.iter().copied().try_for_each(attribute)?;
        }
        stack_table.iter().flat_map(|it| &it.location_indices).copied().try_for_each(location)?;
        for profile in self.resource_profiles.iter().flat_map(ResourceProfiles::profiles) {
            string(profile.sample_type.type_strindex).and(string(profile.sample_type.unit_strindex))?;
            for sample in &profile.samples {
                stack(sample.stack_index).and(link(sample.link_index))?;
                sample.attribute_indices.iter().copied().try_for_each(attribute)?;
            }
        }
        Ok(())
    }
}
