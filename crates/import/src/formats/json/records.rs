//! Reads the records of a process, leaving their names as numbers until its tables have been read.

use rocm_otel_model::{Symbol, Work};
use rustc_hash::FxHashMap;

use super::tables::Tables;
use super::{Scanner, handle};
use crate::arguments::CallArgs;
use crate::capture::{AgentRef, Allocation, Operation, Process, RecordHead, Scratch};
use crate::error::{ParseError, Result, parse_error};
use crate::parse::{self, Category};

/// An index into `strings.buffer_records`, and one into that entry's operations.
type Name = (usize, usize);

/// The records whose names are still numbers. Kernels go straight into their process, unnamed.
#[derive(Default)]
pub struct Records {
    /// One for each kernel in `Process::operations`.
    kernel_ids: Vec<u64>,
    /// For each kernel in `Process::counted`: its kernel id, and its values by counter id.
    counted: Vec<(u64, Vec<(u64, f64)>)>,
    regions: Vec<(Name, RecordHead, Option<Box<CallArgs>>)>,
    copies: Vec<Fields>,
    allocations: Vec<Fields>,
    scratch: Vec<Fields>,
}

/// The members that any kind of record may have.
#[derive(Default)]
struct Fields {
    name: Name,
    head: RecordHead,
    has_times: [bool; 2],
    agent: AgentRef,
    destination: AgentRef,
    queue: Option<u64>,
    stream: Option<u32>,
    bytes: Option<u64>,
    address: u64,
    flags: u64,
}

/// The members that only kernels and HIP calls have.
#[derive(Default)]
struct Extras {
    kernel: Option<u64>,
    dispatch: u64,
    grid: [u64; 3],
    workgroup: [u64; 3],
    shared_bytes: u64,
    values: Vec<(u64, f64)>,
    args: Option<Box<CallArgs>>,
}

impl Records {
    /// Reads `buffer_records` or `callback_records`.
    pub fn arrays(&mut self, json: &mut Scanner, section: &str, process: &mut Process) -> Result<()> {
        json.object()?;
        while let Some(key) = json.key()? {
            let array = String::from_utf8_lossy(&key[..key.len().min(48)]).into_owned();
            let mut count = 0;
            let timed = |json: &mut Scanner| record(json, true).map(|(fields, _)| fields);
            let read = |json: &mut Scanner| {
                count += 1;
                match array.as_str() {
                    "counter_collection" => {
                        let (kernel, id, values) = dispatch(json, false)?;
                        process.counted.push(kernel);
                        self.counted.push((id, values));
                    }
                    _ if section != "buffer_records" => json.skip().map(|()| process.ignore(OTHERS))?,
                    "kernel_dispatch" => {
                        let (kernel, id, _) = dispatch(json, true)?;
                        process.operations.push(kernel);
                        self.kernel_ids.push(id);
                    }
                    "memory_copy" => self.copies.push(timed(json)?),
                    "memory_allocation" => self.allocations.push(timed(json)?),
                    "scratch_memory" => self.scratch.push(timed(json)?),
                    name if name.ends_with("_api") => {
                        let (fields, Extras { mut args, .. }) = record(json, true)?;
                        if fields.stream.is_some() {
                            args.get_or_insert_default().stream_id = fields.stream;
                        }
                        self.regions.push((fields.name, fields.head, args));
                    }
                    name if name.starts_with("pc_sampl") => {
                        json.skip().map(|()| process.ignore("PC samples"))?
                    }
                    _ => json.skip().map(|()| process.ignore(OTHERS))?,
                }
                Ok(())
            };
            let outcome = if json.is_at_object()? { json.skip() } else { json.each(read) };
            outcome.map_err(|error| error.at(format_args!("{array} record {count}")))?;
        }
        Ok(())
    }
}

const OTHERS: &str = "records of kinds that rocm-otel does not know";

/// A kernel without its name, its kernel id, and its counter values.
type Dispatch = (Operation, u64, Vec<(u64, f64)>);

fn dispatch(json: &mut Scanner, is_timed: bool) -> Result<Dispatch> {
    let (fields, extras) = record(json, is_timed)?;
    let id = extras.kernel.ok_or_else(|| json.locate(ParseError::new("the record has no kernel_id")))?;
    let kernel = Operation {
        queue: fields.queue.map(parse::to_u32),
        dispatch: extras.dispatch,
        geometry: parse::geometry(extras.grid, extras.workgroup, extras.shared_bytes),
        ..Operation::new(fields.head, Work::Kernel(Symbol::unknown()), [fields.agent; 2], fields.stream)
    };
    Ok((kernel, id, extras.values))
}

fn record(json: &mut Scanner, is_timed: bool) -> Result<(Fields, Extras)> {
    let (mut fields, mut extras) = (Fields::default(), Extras::default());
    members(json, &mut fields, &mut extras)?;
    if is_timed && fields.has_times != [true; 2] {
        return Err(json.locate(ParseError::new("the record lacks its start_timestamp or end_timestamp")));
    }
    Ok((fields, extras))
}

/// Nested objects are read as part of the record, which is safe because no key has two meanings.
fn members(json: &mut Scanner, fields: &mut Fields, extras: &mut Extras) -> Result<()> {
    let timestamp =
        |json: &mut Scanner| parse::timestamp(json.integer()?).map_err(|error| json.locate(error));
    read_object! { json,
        b"dispatch_data" | b"dispatch_info" | b"retval" => members(json, fields, extras)?,
        b"correlation_id" => read_object!(json, b"internal" => fields.head.correlation = json.integer()?,),
        b"kind" => fields.name.0 = json.integer()? as usize,
        b"operation" => fields.name.1 = json.integer()? as usize,
        b"thread_id" => fields.head.thread = parse::to_u32(json.integer()?),
        b"start_timestamp" => (fields.head.start, fields.has_times[0]) = (timestamp(json)?, true),
        b"end_timestamp" => (fields.head.end, fields.has_times[1]) = (timestamp(json)?, true),
        b"agent_id" | b"src_agent_id" => fields.agent = AgentRef::Key(handle(json)?),
        b"dst_agent_id" => fields.destination = AgentRef::Key(handle(json)?),
        b"queue_id" => fields.queue = Some(handle(json)?),
        b"stream_id" => fields.stream = Some(parse::to_u32(handle(json)?)),
        b"bytes" | b"allocation_size" => fields.bytes = Some(json.integer()?),
        b"address" | b"starting_address" => fields.address = handle(json)?,
        b"flags" => fields.flags = json.integer()?,
        b"kernel_id" => extras.kernel = Some(json.integer()?),
        b"dispatch_id" => extras.dispatch = json.integer()?,
        b"grid_size" => extras.grid = dimensions(json)?,
        b"workgroup_size" => extras.workgroup = dimensions(json)?,
        b"group_segment_size" => extras.shared_bytes = json.integer()?,
        b"records" => json.each(|json| counter_value(json, &mut extras.values))?,
        b"args" => json.each(|json| argument(json, extras.args.get_or_insert_default()))?,
        // The status is the lower half of a union.
        b"uint64_t_retval" => extras.args.get_or_insert_default().status = json.integer()? as u32,
    }
    Ok(())
}

fn dimensions(json: &mut Scanner) -> Result<[u64; 3]> {
    let mut sizes = [0; 3];
    read_object! { json,
        &[axis @ b'x'..=b'z'] => sizes[usize::from(axis - b'x')] = json.integer()?,
    }
    Ok(sizes)
}

fn counter_value(json: &mut Scanner, values: &mut Vec<(u64, f64)>) -> Result<()> {
    let (mut id, mut value) = (0, f64::NAN);
    read_object! { json,
        b"counter_id" => id = handle(json)?,
        b"value" => value = json.float()?,
    }
    match values.last_mut() {
        Some((last, sum)) if *last == id => *sum += value,
        _ => values.push((id, value)),
    }
    Ok(())
}

fn argument(json: &mut Scanner, args: &mut CallArgs) -> Result<()> {
    let (mut name, mut value) = (String::new(), String::new());
    let text = |json: &mut Scanner| match json.is_at_text()? {
        true => json.text().map(String::from),
        false => json.skip().map(|()| String::new()),
    };
    read_object! { json,
        b"name" => name = text(json)?,
        b"value" => value = text(json)?,
    }
    args.set(&name, &value);
    Ok(())
}

/// Gives the records the names that their numbers stand for, and adds them to `process`. The numbers differ between
/// releases.
pub fn resolve(records: Records, tables: &Tables, process: &mut Process) -> Result<()> {
    let mut kernels = FxHashMap::default();
    let counted_ids = records.counted.iter().map(|(id, _)| id);
    let traced = process.operations.iter_mut().zip(&records.kernel_ids);
    for (kernel, &id) in traced.chain(process.counted.iter_mut().zip(counted_ids)) {
        let name = kernels.entry(id).or_insert_with(|| tables.kernel_name(id).map(Symbol::new));
        let missing = || dangling(&kernel.head, format!("kernel_id {id}"), "kernel_symbols");
        kernel.work = Work::Kernel(name.ok_or_else(missing)?);
    }
    let mut counters = FxHashMap::default();
    for (kernel, (_, values)) in process.counted.iter_mut().zip(records.counted) {
        for (id, value) in values {
            let name = counters.entry(id).or_insert_with(|| {
                let (name, description) = tables.counters.get(&id)?;
                process.descriptions.insert(Symbol::new(name), description.clone());
                Some(Symbol::new(name))
            });
            let name = name.ok_or_else(|| dangling(&kernel.head, format!("counter_id {id}"), "counters"))?;
            kernel.count(name, value)?;
        }
    }

    let categories: Vec<_> = tables.kinds.iter().map(|(kind, _)| parse::category(kind)).collect();
    for (name, head, args) in records.regions {
        let (operation, category) = (operation(tables, name, &head)?, categories[name.0]);
        let text = tables.marker_texts.get(&head.correlation).filter(|_| category == Category::Marker);
        process.add_region(category, operation, text.map(String::as_str), head, *args.unwrap_or_default());
    }
    for Fields { name, head, agent, destination, bytes, stream, .. } in records.copies {
        let direction = parse::direction(operation(tables, name, &head)?);
        let work = Work::Copy { bytes, direction };
        process.operations.push(Operation::new(head, work, [agent, destination], stream));
    }
    let event = |name, head: &RecordHead| {
        parse::memory_event(operation(tables, name, head)?).map_err(|error| at(error, head))
    };
    for Fields { name, head, agent, address, bytes, .. } in records.allocations {
        let event = event(name, &head)?;
        process.allocations.push(Allocation::new(head, event, agent, address, bytes.unwrap_or(0)));
    }
    for Fields { name, head, agent, queue, flags, bytes, .. } in records.scratch {
        let (event, queue, bytes) = (event(name, &head)?, queue.unwrap_or(0), bytes.unwrap_or(0));
        process.scratch.push(Scratch { head, event, agent, queue, flags, bytes });
    }
    Ok(())
}

fn operation<'a>(tables: &'a Tables, (kind, operation): Name, head: &RecordHead) -> Result<&'a str> {
    let name = tables.kinds.get(kind).and_then(|(_, operations)| operations.get(operation));
    let missing =
        || dangling(head, format!("kind {kind} with operation {operation}"), "strings.buffer_records");
    name.map(String::as_str).ok_or_else(missing)
}

fn dangling(head: &RecordHead, what: String, table: &str) -> ParseError {
    at(parse_error!("its {what} is not in {table}"), head)
}

fn at(error: ParseError, head: &RecordHead) -> ParseError {
    error.at(format_args!("the record with correlation id {} and start {}", head.correlation, head.start))
}
