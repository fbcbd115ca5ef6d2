//! The records of rocpd, gathered by process.

use std::collections::BTreeMap;

use rocm_otel_model::Work;
use rustc_hash::{FxHashMap, FxHashSet};

use super::database::{Row, Tables};
use super::lookups::{self, Lookups, Text};
use crate::capture::{AgentRef, Allocation, Operation, Process, RecordHead, Sample, Scratch};
use crate::error::Result;
use crate::parse::{self, Category};

const TIMED: [&str; 5] = ["pid", "?tid", "start", "end", "?event_id"];

struct Reader<'a> {
    tables: Tables<'a>,
    lookups: &'a Lookups,
    /// By the value of `pid` columns.
    processes: BTreeMap<u64, Process>,
}

/// For each kernel's event id: its process, and its index in that process's operations.
type Dispatches = FxHashMap<u64, (u64, usize)>;

pub fn read(tables: Tables, lookups: &Lookups) -> Result<Vec<Process>> {
    let mut reader = Reader { tables, lookups, processes: BTreeMap::new() };
    reader.regions()?;
    let dispatches = reader.kernels()?;
    reader.copies()?;
    reader.memory()?;
    let measured = reader.counters(&dispatches)?;
    reader.instants(&measured)?;
    reader.others()?;
    Ok(reader.processes.into_values().collect())
}

fn agent(row: &Row, column: &str) -> Result<AgentRef> {
    Ok(row.optional(column)?.map_or(AgentRef::None, AgentRef::Key))
}

impl Reader<'_> {
    fn process(&mut self, key: u64) -> &mut Process {
        // Counters and tracks may name no process.
        let key = if key == 0 { self.processes.keys().next().copied().unwrap_or(0) } else { key };
        self.processes.entry(key).or_insert_with(|| self.lookups.process(key))
    }

    fn scan_timed(
        &mut self,
        table: &str,
        columns: &[&str],
        mut visit: impl FnMut(&mut Process, &Row, RecordHead) -> Result<()>,
    ) -> Result<()> {
        let (tables, lookups) = (self.tables, self.lookups);
        tables.scan(table, &[&TIMED, columns].concat(), |row| {
            visit(self.process(row.number("pid")?), row, lookups.head(row)?)
        })
    }

    fn regions(&mut self) -> Result<()> {
        let lookups = self.lookups;
        self.scan_timed("region", &["name_id"], |process, row, head| {
            let (event, name) = (lookups.event(row)?, &lookups.name(row)?.text);
            let category = lookups.category(event).map_or(Category::Marker, Text::category);
            let args = event.args.as_deref().cloned().unwrap_or_default();
            process.add_region(category, name, event.message.as_deref(), head, args);
            Ok(())
        })
    }

    fn kernels(&mut self) -> Result<Dispatches> {
        const GRID: [&str; 3] = ["grid_size_x", "grid_size_y", "grid_size_z"];
        const WORKGROUP: [&str; 3] = ["workgroup_size_x", "workgroup_size_y", "workgroup_size_z"];
        let others =
            ["agent_id", "kernel_id", "?dispatch_id", "?queue_id", "?stream_id", "?group_segment_size"];
        let (lookups, mut dispatches) = (self.lookups, FxHashMap::default());
        let columns = [&others[..], &GRID, &WORKGROUP].concat();
        self.scan_timed("kernel_dispatch", &columns, |process, row, head| {
            let sizes =
                |[x, y, z]: [&str; 3]| Result::<_>::Ok([row.number(x)?, row.number(y)?, row.number(z)?]);
            if let Some(event) = row.optional("event_id")? {
                dispatches.insert(event, (row.number("pid")?, process.operations.len()));
            }
            let work = Work::Kernel(lookups.kernel(row)?);
            process.operations.push(Operation {
                queue: row.optional_u32("queue_id")?,
                dispatch: row.number("dispatch_id")?,
                geometry: parse::geometry(sizes(GRID)?, sizes(WORKGROUP)?, row.number("group_segment_size")?),
                ..Operation::new(head, work, [agent(row, "agent_id")?; 2], row.optional_u32("stream_id")?)
            });
            Ok(())
        })?;
        Ok(dispatches)
    }

    fn copies(&mut self) -> Result<()> {
        let (lookups, columns) =
            (self.lookups, ["name_id", "size", "?src_agent_id", "?dst_agent_id", "?stream_id"]);
        self.scan_timed("memory_copy", &columns, |process, row, head| {
            let direction = parse::direction(&lookups.name(row)?.text);
            let ends = [agent(row, "src_agent_id")?, agent(row, "dst_agent_id")?];
            let work = Work::Copy { bytes: row.optional("size")?, direction };
            process.operations.push(Operation::new(head, work, ends, row.optional_u32("stream_id")?));
            Ok(())
        })
    }

    fn memory(&mut self) -> Result<()> {
        let columns = ["type", "level", "size", "?agent_id", "?address", "?queue_id", "?extdata"];
        self.scan_timed("memory_allocate", &columns, |process, row, head| {
            let (event, agent) = (parse::memory_event(&row.text("type"))?, agent(row, "agent_id")?);
            let bytes = row.number("size")?;
            if row.text("level") == "SCRATCH" {
                let flags =
                    lookups::member(&row.text("extdata"), "flags").and_then(|flags| flags.parse().ok());
                let (queue, flags) = (row.number("queue_id")?, flags.unwrap_or(0));
                process.scratch.push(Scratch { head, event, agent, queue, flags, bytes });
            } else {
                process.allocations.push(Allocation::new(head, event, agent, row.number("address")?, bytes));
            }
            Ok(())
        })
    }

    fn others(&mut self) -> Result<()> {
        let tables = self.tables;
        ["graph_launch", "hip_event"].into_iter().try_for_each(|table| {
            tables.scan(table, &["?pid"], |row| {
                self.process(row.number("pid")?).ignore("records of whole graphs and of events");
                Ok(())
            })
        })
    }

    /// Reads the counters of dispatches and the periodic samples. Returns the event ids of the samples.
    fn counters(&mut self, dispatches: &Dispatches) -> Result<FxHashSet<u64>> {
        let (tables, lookups) = (self.tables, self.lookups);
        // Several samples share an event and a time, so a join would multiply the readings.
        let mut times_of_events = FxHashMap::default();
        let times = tables.by_id("sample", &["timestamp", "?event_id"], |row| {
            times_of_events.insert(row.optional("event_id")?, row.time("timestamp")?);
            row.time("timestamp")
        })?;
        let mut measured = FxHashSet::default();
        tables.scan("pmc_event", &["event_id", "pmc_id", "value", "?sample_id"], |row| {
            let (counter, event, value) =
                (lookups.counter(row)?, row.optional("event_id")?, row.float("value"));
            let (name, dispatch) =
                (counter.name.symbol(), event.and_then(|event| dispatches.get(&event)).copied());
            let process = self.process(dispatch.map_or(counter.process, |(process, _)| process));
            process.descriptions.entry(name).or_insert_with(|| counter.description.clone());
            if let Some(kernel) = dispatch.and_then(|(_, index)| process.operations.get_mut(index)) {
                return kernel.count(name, value);
            }
            measured.extend(event);
            let time = row.optional("sample_id")?.and_then(|sample| times.get(&sample));
            match (counter.gpu, time.or_else(|| times_of_events.get(&Some(event?)))) {
                (Some(_), Some(_)) if parse::is_placeholder(name.as_str(), value) => {
                    process.ignore("readings of a sensor that the GPU lacks");
                }
                (Some(agent), Some(&time)) => process.samples.push(Sample { time, agent, name, value }),
                _ => process.ignore("readings that are of no GPU or have no time"),
            }
            Ok(())
        })?;
        Ok(measured)
    }

    /// Calls and markers of no length. Only their category is stored, not their function.
    fn instants(&mut self, measured: &FxHashSet<u64>) -> Result<()> {
        let (tables, lookups) = (self.tables, self.lookups);
        let tracks =
            tables.by_id("track", &["?pid", "?tid"], |row| Ok((row.number("pid")?, lookups.thread(row)?)))?;
        tables.scan("sample", &["timestamp", "?track_id", "?event_id"], |row| {
            if measured.contains(&row.number("event_id")?) {
                return Ok(());
            }
            let (event, time) = (lookups.event(row)?, row.time("timestamp")?);
            let (process, thread) = tracks.get(&row.number("track_id")?).copied().unwrap_or_default();
            let head = RecordHead { correlation: event.correlation, thread, start: time, end: time };
            let is_kept = |kind: &&Text| {
                kind.category() != Category::Marker || event.message.is_some() || parse::is_roctx(&kind.text)
            };
            let (process, text) = (self.process(process), event.message.as_deref());
            match lookups.category(event).filter(is_kept) {
                Some(kind) => process.add_region(kind.category(), &kind.text, text, head, Default::default()),
                None => process.ignore("samples of the host"),
            }
            Ok(())
        })
    }
}
