//! Reads profiles in OTLP/JSON. What opentelemetry-proto derives for these messages is not that format: it wants
//! every field, 64-bit integers without quotes, and ids as arrays.

use opentelemetry_proto::tonic::profiles::v1development::*;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn profiles_data(json: &Value) -> ProfilesData {
    let scope = |json: &Value| ScopeProfiles {
        scope: plain(&json["scope"]),
        profiles: list(&json["profiles"], profile),
        ..Default::default()
    };
    let resource = |json: &Value| ResourceProfiles {
        resource: plain(&json["resource"]),
        scope_profiles: list(&json["scopeProfiles"], scope),
        ..Default::default()
    };
    ProfilesData {
        resource_profiles: list(&json["resourceProfiles"], resource),
        dictionary: json.get("dictionary").map(dictionary),
    }
}

fn profile(json: &Value) -> Profile {
    Profile {
        sample_type: json.get("sampleType").map(|json| ValueType {
            type_strindex: plain(&json["typeStrindex"]),
            unit_strindex: plain(&json["unitStrindex"]),
        }),
        samples: list(&json["samples"], |json| Sample {
            stack_index: plain(&json["stackIndex"]),
            attribute_indices: plain(&json["attributeIndices"]),
            link_index: plain(&json["linkIndex"]),
            values: list(&json["values"], quoted),
            timestamps_unix_nano: list(&json["timestampsUnixNano"], quoted),
        }),
        time_unix_nano: quoted(&json["timeUnixNano"]),
        duration_nano: quoted(&json["durationNano"]),
        profile_id: hex(&json["profileId"]),
        ..Default::default()
    }
}

fn dictionary(json: &Value) -> ProfilesDictionary {
    ProfilesDictionary {
        mapping_table: list(&json["mappingTable"], |json| Mapping {
            filename_strindex: plain(&json["filenameStrindex"]),
            ..Default::default()
        }),
        location_table: list(&json["locationTable"], |json| Location {
            lines: list(&json["lines"], |json| Line {
                function_index: plain(&json["functionIndex"]),
                line: quoted(&json["line"]),
                column: quoted(&json["column"]),
            }),
            attribute_indices: plain(&json["attributeIndices"]),
            ..Default::default()
        }),
        function_table: list(&json["functionTable"], plain),
        link_table: list(&json["linkTable"], |json| Link {
            trace_id: hex(&json["traceId"]),
            span_id: hex(&json["spanId"]),
        }),
        string_table: plain(&json["stringTable"]),
        attribute_table: list(&json["attributeTable"], |json| KeyValueAndUnit {
            key_strindex: plain(&json["keyStrindex"]),
            value: plain(&json["value"]),
            unit_strindex: plain(&json["unitStrindex"]),
        }),
        stack_table: list(&json["stackTable"], |json| Stack {
            location_indices: plain(&json["locationIndices"]),
        }),
    }
}

/// A field that serde reads as it should, or its default.
fn plain<T: DeserializeOwned + Default>(json: &Value) -> T {
    if json.is_null() { T::default() } else { T::deserialize(json).expect("malformed OTLP JSON") }
}

fn list<T>(json: &Value, item: impl Fn(&Value) -> T) -> Vec<T> {
    if json.is_null() { Vec::new() } else { json.as_array().expect("not a list").iter().map(item).collect() }
}

fn quoted<T: std::str::FromStr + Default>(json: &Value) -> T {
    plain::<Option<String>>(json).map_or_else(T::default, |text| text.parse().ok().expect("not a number"))
}

fn hex(json: &Value) -> Vec<u8> {
    let text: String = plain(json);
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}
