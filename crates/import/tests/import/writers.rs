//! Writes a synthetic run as rocprofv3 would, with a secret wherever that stores private data.

use std::fs;

use rusqlite::{Connection, params};
use serde_json::{Value, json};

use crate::support::Folder;
use crate::synthetic::{MARKER, Region, Run, SECRET, When};

const COUNTERS: [&str; 2] = ["SQ_WAVES", "VALUBusy"];
const GPU: u64 = 4_711;
pub const SUFFIX: &str = "_0000_aaaa";

impl Region {
    fn operation(&self) -> &str {
        match self.domain {
            MARKER if self.when.start == self.when.end => "roctxMarkA",
            MARKER => "roctxThreadRangeA",
            _ => &self.name,
        }
    }
}

fn place_of<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

fn counter_id(name: &str) -> usize {
    COUNTERS.iter().position(|known| *known == name).unwrap() + 70
}

fn gpu() -> Value {
    json!({"id": {"handle": GPU}, "type": 2, "node_id": 5, "logical_node_id": 1, "logical_node_type_id": 0, "name": "gfx942",
        "product_name": "AMD Instinct MI300X", "location_id": 0x4100, "domain": 0, "device_id": 0x74a1, "caches": [{"size": 32}]})
}

impl Run {
    /// Its object in JSON. The keys come sorted, so records precede the tables that name them.
    pub fn json_value(&self) -> Value {
        let (mut kinds, mut kernels) = (vec![("NONE", Vec::new())], vec![""]);
        let mut record = |kind, operation: &str, when: When, more: Value| {
            let kind = kinds
                .iter()
                .position(|known| known.0 == kind)
                .unwrap_or_else(|| place_of(&mut kinds, (kind, Vec::new())));
            let mut record = json!({"size": 56, "kind": kind, "operation": place_of(&mut kinds[kind].1, operation.to_owned()),
                "thread_id": when.thread, "correlation_id": {"internal": when.id, "external": u64::MAX},
                "start_timestamp": when.start, "end_timestamp": when.end});
            record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            record
        };
        let mut arrays = serde_json::Map::new();
        let mut add = |array: &str, record| {
            arrays.entry(array).or_insert(json!([])).as_array_mut().unwrap().push(record)
        };
        for region in &self.regions {
            let arguments = region
                .arguments
                .iter()
                .map(|(name, value)| json!({"type": "int", "name": name, "value": value}));
            let more =
                json!({"args": arguments.collect::<Vec<_>>(), "retval": {"uint64_t_retval": region.status}});
            let array = format!("{}_api", region.domain.split('_').next().unwrap().to_lowercase());
            add(&array, record(region.domain, region.operation(), region.when, more));
        }
        let mut counted = Vec::new();
        for (dispatch, kernel) in (1..).zip(&self.kernels) {
            let info = json!({"agent_id": {"handle": GPU}, "queue_id": {"handle": 3}, "dispatch_id": dispatch,
                "kernel_id": place_of(&mut kernels, &kernel.name), "group_segment_size": 512,
                "workgroup_size": {"x": 64, "y": 1, "z": 1}, "grid_size": {"x": 4_096, "y": 2, "z": 1}});
            let more = json!({"dispatch_info": info, "stream_id": {"handle": 2}});
            let traced = record("KERNEL_DISPATCH", "KERNEL_DISPATCH_COMPLETE", kernel.when, more);
            let values = kernel
                .counters
                .iter()
                .map(|(name, value)| json!({"counter_id": {"handle": counter_id(name)}, "value": value}));
            if !kernel.counters.is_empty() {
                counted.push(json!({"thread_id": kernel.when.thread, "dispatch_data": traced, "records": values.collect::<Vec<_>>()}));
            }
            add("kernel_dispatch", traced);
        }
        for &(when, bytes) in &self.copies {
            let more = json!({"src_agent_id": {"handle": GPU - 1}, "dst_agent_id": {"handle": GPU}, "bytes": bytes, "stream_id": {"handle": 2}});
            add("memory_copy", record("MEMORY_COPY", "MEMORY_COPY_HOST_TO_DEVICE", when, more));
        }
        for &(when, address, bytes) in &self.allocations {
            let more = json!({"agent_id": {"handle": GPU}, "address": format!("{address:#018x}"), "allocation_size": bytes});
            let operation = if bytes > 0 { "MEMORY_ALLOCATION_ALLOCATE" } else { "MEMORY_ALLOCATION_FREE" };
            add("memory_allocation", record("MEMORY_ALLOCATION", operation, when, more));
        }
        for &(when, bytes) in &self.scratch {
            let more = json!({"agent_id": {"handle": GPU}, "queue_id": {"handle": 3}, "flags": 1, "allocation_size": bytes});
            let operation = if bytes > 0 { "SCRATCH_MEMORY_ALLOC" } else { "SCRATCH_MEMORY_FREE" };
            add("scratch_memory", record("SCRATCH_MEMORY", operation, when, more));
        }
        let markers = self.regions.iter().filter(|region| region.domain == MARKER);
        json!({
            "metadata": {"pid": self.pid, "node": {"hostname": "node7", "machine_id": "5eed"},
                "command": [format!("/home/{SECRET}/{SECRET}"), SECRET], "config": {"output_path": SECRET}},
            "agents": [{"id": {"handle": GPU - 1}, "type": 1, "node_id": 0}, gpu()],
            "counters": COUNTERS.map(|name| json!({"id": {"handle": counter_id(name)}, "name": name, "description": format!("About {name}")})),
            "strings": {
                "buffer_records": kinds.iter().map(|(kind, operations)| json!({"kind": kind, "operations": operations})).collect::<Vec<_>>(),
                "marker_api": markers.map(|marker| json!({"key": marker.when.id, "value": marker.name})).collect::<Vec<_>>(),
            },
            "code_objects": [{"uri": format!("file:///home/{SECRET}/app")}],
            "kernel_symbols": (0..).zip(kernels).map(|(id, name)| json!({"kernel_id": id, "kernel_name": "", "formatted_kernel_name": name})).collect::<Vec<_>>(),
            "callback_records": {"counter_collection": counted},
            "buffer_records": arrays,
        })
    }

    pub fn json(&self) -> String {
        json!({"rocprofiler-sdk-tool": [self.json_value()]}).to_string()
    }

    /// Its database, after `change`, in which `@` stands for the tables' suffix.
    pub fn rocpd(&self, change: &str) -> Vec<u8> {
        let folder = Folder::new();
        let path = folder.path().join("made.db");
        let database = Connection::open(&path).unwrap();
        database.execute_batch("PRAGMA synchronous = OFF; BEGIN").unwrap();
        self.fill(&database, SUFFIX);
        database.execute_batch(&(change.replace('@', SUFFIX) + "; COMMIT")).unwrap();
        fs::read(path).unwrap()
    }

    pub fn fill(&self, database: &Connection, suffix: &str) {
        let timed = "pid, tid, start, end, event_id";
        let sizes =
            "grid_size_x, grid_size_y, grid_size_z, workgroup_size_x, workgroup_size_y, workgroup_size_z";
        let tables = [
            "metadata@(tag, value".to_owned(),
            "string@(string".into(),
            "info_node@(hostname, machine_id".into(),
            "info_process@(pid, nid, command, environment, extdata".into(),
            "info_thread@(tid".into(),
            "info_agent@(type, absolute_index, type_index, name, product_name, extdata".into(),
            "info_code_object@(uri".into(),
            "info_kernel_symbol@(display_name".into(),
            "info_pmc@(pid, agent_id, name, description".into(),
            "event@(category_id, stack_id, correlation_id, extdata".into(),
            "arg@(event_id, name, value".into(),
            "pmc_event@(event_id, pmc_id, value".into(),
            "track@(pid, tid".into(),
            "sample@(track_id, timestamp, event_id".into(),
            format!("region@({timed}, name_id"),
            format!(
                "kernel_dispatch@({timed}, agent_id, kernel_id, dispatch_id, queue_id, stream_id, group_segment_size, {sizes}"
            ),
            format!("memory_copy@({timed}, name_id, src_agent_id, dst_agent_id, size, stream_id"),
            format!("memory_allocate@({timed}, type, level, agent_id, address, size, queue_id, extdata"),
        ];
        for table in tables {
            database
                .execute_batch(&format!(
                    "CREATE TABLE rocpd_{}, id INTEGER PRIMARY KEY)",
                    table.replace('@', suffix)
                ))
                .unwrap();
        }
        // Ids count from 1 in each table, as rocprofiler-systems has them.
        let insert = |table: &str, values: &[&dyn rusqlite::ToSql]| {
            let statement =
                format!("INSERT INTO rocpd_{table}{suffix} VALUES ({} NULL)", "?, ".repeat(values.len()));
            database.prepare_cached(&statement).unwrap().execute(values).unwrap();
            database.last_insert_rowid()
        };
        let string = |text: &str| insert("string", params![text]);
        insert("metadata", params!["schema_version", "3"]);
        insert("info_node", params!["node7", "5eed"]);
        insert("info_process", params![self.pid, 1, SECRET, json!({"TOKEN": SECRET}).to_string(), SECRET]);
        insert("info_code_object", params![string(SECRET).to_string() + SECRET]);
        insert("info_agent", params!["CPU", 0, 0, "", "", "{}"]);
        insert("info_agent", params!["GPU", 5, 0, "gfx942", "AMD Instinct MI300X", gpu().to_string()]);
        COUNTERS.iter().for_each(|name| _ = insert("info_pmc", params![1, 2, name, format!("About {name}")]));
        let event = |category, when: When, extdata: Value| {
            insert("event", params![string(category), when.id, 0, extdata.to_string()])
        };
        let timed = |table, when: When, event: i64, more: &[&dyn rusqlite::ToSql]| {
            insert(
                table,
                &[params![1, insert("info_thread", params![when.thread]), when.start, when.end, event], more]
                    .concat(),
            )
        };
        for region in &self.regions {
            let when = region.when;
            let event = event(
                region.domain,
                when,
                if region.domain == MARKER { json!({"message": region.name}) } else { json!({}) },
            );
            region.arguments.iter().for_each(|(name, value)| _ = insert("arg", params![event, name, value]));
            if when.start == when.end {
                let track = insert("track", params![1, insert("info_thread", params![when.thread])]);
                insert("sample", params![track, when.start, event]);
            } else {
                timed("region", when, event, params![string(region.operation())]);
            }
        }
        for (dispatch, kernel) in (1..).zip(&self.kernels) {
            let (event, name) = (
                event("KERNEL_DISPATCH", kernel.when, json!({})),
                insert("info_kernel_symbol", params![kernel.name]),
            );
            timed(
                "kernel_dispatch",
                kernel.when,
                event,
                params![2, name, dispatch, 3, 2, 512, 4_096, 2, 1, 64, 1, 1],
            );
            kernel.counters.iter().for_each(|(name, value)| {
                _ = insert("pmc_event", params![event, counter_id(name) - 69, value])
            });
        }
        for &(when, bytes) in &self.copies {
            timed(
                "memory_copy",
                when,
                event("MEMORY_COPY", when, json!({})),
                params![string("MEMORY_COPY_HOST_TO_DEVICE"), 1, 2, bytes, 2],
            );
        }
        let allocations =
            self.allocations.iter().map(|&(when, address, bytes)| (when, "REAL", address, bytes));
        for (when, level, address, bytes) in
            allocations.chain(self.scratch.iter().map(|&(when, bytes)| (when, "SCRATCH", 0, bytes)))
        {
            let (kind, agent) = if bytes > 0 { ("ALLOC", Some(2)) } else { ("FREE", None) };
            timed(
                "memory_allocate",
                when,
                event("MEMORY", when, json!({})),
                params![kind, level, agent, address, bytes, 3, r#"{"flags":"1"}"#],
            );
        }
    }

    /// The cells of its CSV files, by the ends of their names.
    pub fn tables(&self) -> Vec<(&'static str, Vec<Vec<String>>)> {
        macro_rules! row { ($($cell:expr),*) => { vec![$($cell.to_string()),*] } }
        let table = |name, header: &str, rows: Vec<Vec<String>>| {
            (
                name,
                [header.split(' ').map(str::to_owned).collect()].into_iter().chain(rows).collect::<Vec<_>>(),
            )
        };
        let regions = |name, prefix| {
            let rows = self.regions.iter().filter(|it| it.domain.starts_with(prefix));
            let rows = rows.map(|Region { when, domain, name, .. }| {
                row![domain, name, self.pid, when.thread, when.id, when.start, when.end]
            });
            table(
                name,
                "Domain Function Process_Id Thread_Id Correlation_Id Start_Timestamp End_Timestamp",
                rows.collect(),
            )
        };
        let kernels = || (1..).zip(&self.kernels).map(|(dispatch, kernel)| (dispatch, kernel, kernel.when));
        let traced = kernels().map(|(dispatch, kernel, when)| {
            row![
                "Agent 1",
                3,
                2,
                when.thread,
                dispatch,
                kernel.name,
                when.id,
                when.start,
                when.end,
                512,
                64,
                1,
                1,
                4_096,
                2,
                1
            ]
        });
        let counted = kernels().flat_map(|(dispatch, kernel, when)| {
            kernel.counters.iter().map(move |(name, value)| {
                row![
                    when.id,
                    dispatch,
                    "Agent 1",
                    3,
                    self.pid,
                    when.thread,
                    8_192,
                    kernel.name,
                    64,
                    name,
                    format!("{value:.6}"),
                    when.start,
                    when.end
                ]
            })
        });
        let copies = self.copies.iter().map(|(when, _)| {
            row!["MEMORY_COPY_HOST_TO_DEVICE", 2, "Agent 0", "Agent 1", when.id, when.start, when.end]
        });
        let allocations = self.allocations.iter().map(|&(when, address, bytes)| {
            let (operation, agent) = if bytes > 0 {
                ("MEMORY_ALLOCATION_ALLOCATE", "Agent 1")
            } else {
                ("MEMORY_ALLOCATION_FREE", "")
            };
            row![operation, agent, bytes, format!("{address:#018x}"), when.id, when.start, when.end]
        });
        let agents = vec![
            row![0, 0, "CPU", 0, 0, 0, "EPYC", "EPYC"],
            row![5, 1, "GPU", 0x74a1, 0x4100, 0, "gfx942", "AMD Instinct MI300X"],
        ];
        let mut tables = vec![
            table(
                "agent_info",
                "Node_Id Logical_Node_Id Agent_Type Device_Id Location_Id Domain Name Product_Name",
                agents,
            ),
            regions("hip_api_trace", "HIP"),
            regions("hsa_api_trace", "HSA"),
            regions("rccl_api_trace", "RCCL"),
            regions("marker_api_trace", "MARKER"),
            table(
                "kernel_trace",
                "Agent_Id Queue_Id Stream_Id Thread_Id Dispatch_Id Kernel_Name Correlation_Id Start_Timestamp End_Timestamp \
                 LDS_Block_Size Workgroup_Size_X Workgroup_Size_Y Workgroup_Size_Z Grid_Size_X Grid_Size_Y Grid_Size_Z",
                traced.collect(),
            ),
            table(
                "counter_collection",
                "Correlation_Id Dispatch_Id Agent_Id Queue_Id Process_Id Thread_Id Grid_Size Kernel_Name Workgroup_Size \
                 Counter_Name Counter_Value Start_Timestamp End_Timestamp",
                counted.collect(),
            ),
            table(
                "memory_copy_trace",
                "Direction Stream_Id Source_Agent_Id Destination_Agent_Id Correlation_Id Start_Timestamp End_Timestamp",
                copies.collect(),
            ),
            table(
                "memory_allocation_trace",
                "Operation Agent_Id Allocation_Size Address Correlation_Id Start_Timestamp End_Timestamp",
                allocations.collect(),
            ),
        ];
        tables.retain(|(_, rows)| rows.len() > 1);
        tables
    }

    pub fn write_csv(&self, folder: &Folder, prefix: &str) {
        for (name, rows) in self.tables() {
            folder.write(&format!("{prefix}{name}.csv"), profilers_csv(&rows));
        }
    }
}

/// Text goes between quotes as it is, with any quotes of its own.
pub fn profilers_csv(rows: &[Vec<String>]) -> String {
    let cell = |cell: &String| if cell.parse::<f64>().is_ok() { cell.clone() } else { format!("\"{cell}\"") };
    rows.iter().map(|row| row.iter().map(cell).collect::<Vec<_>>().join(",") + "\n").collect()
}
