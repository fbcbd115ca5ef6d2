//! Gives JSON's records the names that their numbers stand for. The numbers differ between releases.

use rocm_otel_model::{Symbol, Work};
use rustc_hash::FxHashMap;

use super::records::{Fields, Name, Records};
use super::tables::Tables;
use crate::capture::{Allocation, Operation, Process, RecordHead, Scratch};
use crate::error::{ParseError, Result, parse_error};
use crate::parse::{self, Category};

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
