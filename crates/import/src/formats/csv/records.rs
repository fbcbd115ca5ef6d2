//! Turns the rows of a CSV file into records.

use std::borrow::Cow;

use indexmap::IndexMap;
use rocm_otel_host::Properties;
use rocm_otel_model::{ScratchEvent, Symbol, Work};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::header::{Column, Header, Layout};
use super::numbers::{self, Rounding};
use super::rows::Cell;
use crate::capture::{Agent, AgentRef, Allocation, Operation, Process, RecordHead, Scratch};
use crate::error::{ParseError, Result, parse_error, quoted};
use crate::parse::{self, Category};

const SUMS: [&str; 5] = ["total", "totals", "sum", "subtotal", "grand total"];

/// What a row says about its process. Many files have only the thread, and some have nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    /// Empty unless `rocpd convert` wrote the file.
    pub guid: String,
    pub pid: Option<u32>,
    /// 0 if there is a pid.
    pub thread: u32,
}

/// Records, grouped by what their file says about their process.
pub type Parts = IndexMap<Owner, Process, FxBuildHasher>;

pub struct Row<'a> {
    pub header: &'a Header,
    pub line: &'a [u8],
    pub cells: &'a [Cell],
}

impl Row<'_> {
    /// Whether it is empty, a spreadsheet's sums, or the header again, as `cat` leaves it.
    pub fn is_padding(&self) -> bool {
        let is_title =
            |(cell, title): (&Cell, &String)| cell.text(self.line).trim_start_matches('\u{feff}') == title;
        let Some(first) = self.cells.iter().position(|cell| !cell.is_empty()) else { return true };
        // A marker or a kernel may have any name, but then it has a domain or an agent too.
        let is_label = self.header.free_text() != Some(first)
            || [Column::Domain, Column::AgentId, Column::GpuId]
                .iter()
                .all(|column| self.text(*column).is_empty());
        is_label && SUMS.iter().any(|word| self.cell(first).trim_end_matches(':').eq_ignore_ascii_case(word))
            || self.cells.iter().zip(&self.header.titles).skip(1).all(is_title)
    }

    fn cell(&self, index: usize) -> Cow<'_, str> {
        self.cells.get(index).map(|cell| cell.text(self.line)).unwrap_or_default()
    }

    /// Empty if there is no such column.
    fn text(&self, column: Column) -> Cow<'_, str> {
        self.header.index(column).map(|index| self.cell(index)).unwrap_or_default()
    }

    fn parse<T>(&self, index: Option<usize>, parse: impl FnOnce(&str, u8) -> Result<T>) -> Result<Option<T>> {
        let Some(index) = index else { return Ok(None) };
        let parsed = match self.cell(index).trim() {
            "" | "N/A" => return Ok(None),
            text => parse(text, self.header.delimiter),
        };
        parsed.map(Some).map_err(|error| error.at(format_args!("column {}", self.header.titles[index])))
    }

    fn optional(&self, column: Column) -> Result<Option<u64>> {
        self.parse(self.header.index(column), numbers::integer)
    }

    fn number(&self, column: Column) -> Result<u64> {
        Ok(self.optional(column)?.unwrap_or(0))
    }

    fn optional_u32(&self, column: Column) -> Result<Option<u32>> {
        Ok(self.optional(column)?.map(parse::to_u32))
    }

    /// 0 if the file has no times.
    fn time(&self, column: Column) -> Result<u64> {
        let index = self.header.index(column);
        let time =
            self.parse(index, |text, delimiter| parse::timestamp(numbers::integer(text, delimiter)?))?;
        let may_lack = index.is_none() || matches!(self.header.layout, Layout::Counters | Layout::Rocprof);
        time.or(may_lack.then_some(0)).ok_or_else(|| empty(column))
    }

    fn name(&self, column: Column) -> Result<Cow<'_, str>> {
        Some(self.text(column)).filter(|name| !name.is_empty()).ok_or_else(|| empty(column))
    }

    /// `4`, `Agent 4`, `GPU 0` or `CPU 0`.
    fn agent(&self, column: Column) -> Result<AgentRef> {
        let agent = self.parse(self.header.index(column), |text, delimiter| {
            let (word, number) = text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len()));
            let number = || numbers::integer(number, delimiter);
            match parse::normalise(word).as_str() {
                "" if word == text => Ok(AgentRef::None),
                "" | "agent" => Ok(AgentRef::Key(number()?)),
                "gpu" => Ok(AgentRef::Gpu(parse::to_u32(number()?))),
                "cpu" => Ok(AgentRef::Cpu),
                _ => Err(parse_error!("{} names no agent", quoted(text))),
            }
        })?;
        Ok(agent.unwrap_or_default())
    }

    fn kernel(&self, head: RecordHead) -> Result<Operation> {
        let sizes =
            |[x, y, z]: [Column; 3]| Result::<_>::Ok([self.number(x)?, self.number(y)?, self.number(z)?]);
        let grid = sizes([Column::GridX, Column::GridY, Column::GridZ])?;
        let workgroup = sizes([Column::WorkgroupX, Column::WorkgroupY, Column::WorkgroupZ])?;
        let agent =
            self.agent(if self.header.layout == Layout::Rocprof { Column::GpuId } else { Column::AgentId })?;
        let work = Work::Kernel(Symbol::new(&self.text(Column::KernelName)));
        Ok(Operation {
            queue: self.optional_u32(Column::Queue)?,
            dispatch: self.number(Column::Dispatch)?,
            geometry: parse::geometry(grid, workgroup, self.number(Column::Shared)?),
            ..Operation::new(head, work, [agent; 2], self.optional_u32(Column::Stream)?)
        })
    }

    /// `rocpd convert` lists scratch memory among the allocations too, with no address.
    fn repeats_scratch(&self) -> Result<bool> {
        Ok(!self.text(Column::Guid).is_empty() && self.number(Column::Address)? == 0)
    }

    fn described_agent(&self) -> Result<Agent> {
        let node = self.optional_u32(Column::Node)?.ok_or_else(|| empty(Column::Node))?;
        Ok(Agent {
            key: self.optional(Column::LogicalNode)?.unwrap_or(node.into()),
            is_gpu: self.text(Column::AgentType).eq_ignore_ascii_case("gpu"),
            node,
            index: None,
            arch: self.text(Column::Name).into(),
            product: self.text(Column::Product).into(),
            properties: Properties {
                domain: self.number(Column::Domain)?,
                location_id: self.number(Column::Location)?,
                device_id: self.number(Column::Device)?,
                gfx_target_version: self.number(Column::Version)?,
                unique_id: 0,
            },
        })
    }
}

fn empty(column: Column) -> ParseError {
    ParseError::new("the cell is empty").at(format_args!("column {}", column.name()))
}

#[derive(Default)]
pub struct Reader {
    pub parts: Parts,
    pub rounding: Rounding,
    /// The columns and names of the counters in rocprof's layout.
    counters: Vec<(usize, Symbol)>,
    /// The index in `Process::counted`, by the part, dispatch id, correlation id and start.
    dispatches: FxHashMap<(usize, u64, u64, u64), usize>,
    categories: FxHashMap<String, Category>,
}

impl Reader {
    pub fn new(header: &Header) -> Self {
        let counters = header.counters().map(|(index, name)| (index, Symbol::new(&name))).collect();
        Self { counters, ..Self::default() }
    }

    /// Adds a row, which `is_terminated` if a line break follows it.
    pub fn add(&mut self, row: &Row, is_terminated: bool) -> Result<()> {
        let layout = row.header.layout;
        let is_cut = |column: &Column| {
            row.header.index(*column) == Some(row.cells.len() - 1) && row.text(*column).is_empty()
        };
        if !is_terminated
            && [Column::End, Column::GridZ, Column::CounterValue, Column::Bytes].iter().any(is_cut)
        {
            return Err(super::truncated());
        }
        let head = RecordHead {
            correlation: row.number(Column::Correlation)?,
            thread: row.optional_u32(Column::Thread)?.unwrap_or(0),
            start: row.time(Column::Start)?,
            end: row.time(Column::End)?,
        };
        if !is_terminated && head.end < head.start {
            return Err(super::truncated());
        }
        let pid = row.optional_u32(Column::Process)?;
        let thread = if pid.is_some() { 0 } else { head.thread };
        let part = self.parts.entry(Owner { guid: row.text(Column::Guid).into(), pid, thread });
        let (index, process) = (part.index(), part.or_insert_with(|| Process { pid, ..Process::default() }));
        let mut may_be_instant = false;
        match layout {
            Layout::Agents => row.described_agent()?.add_to(&mut process.agents)?,
            Layout::Calls => {
                let domain = row.name(Column::Domain)?;
                let category = self.categories.get(&*domain).copied();
                let category = category.unwrap_or_else(|| {
                    *self.categories.entry(domain.to_string()).or_insert(parse::category(&domain))
                });
                may_be_instant = category == Category::Marker;
                let name =
                    if may_be_instant { row.text(Column::Function) } else { row.name(Column::Function)? };
                process.add_region(category, &name, None, head, Default::default());
            }
            Layout::Kernels => process.operations.push(row.kernel(head)?),
            Layout::Counters => {
                let key = (index, row.number(Column::Dispatch)?, head.correlation, head.start);
                let kernel = *self.dispatches.entry(key).or_insert(process.counted.len());
                if kernel == process.counted.len() {
                    process.counted.push(row.kernel(head)?);
                }
                let value = row.parse(row.header.index(Column::CounterValue), numbers::float)?;
                process.counted[kernel]
                    .count(Symbol::new(&row.name(Column::CounterName)?), value.unwrap_or(f64::NAN))?;
            }
            Layout::Rocprof => {
                let mut kernel = row.kernel(head)?;
                for &(index, name) in &self.counters {
                    match row.parse(Some(index), numbers::float) {
                        Err(_) if row.cell(index).starts_with(char::is_alphabetic) => {
                            process.ignore("cells of words among the counters");
                        }
                        value => kernel.counters.extend(value?.map(|value| (name, value))),
                    }
                }
                // rocprofv2 can write a dispatch once for each of the GPU's dies.
                let is_part = |last: &&mut Operation| {
                    row.header.index(Column::Xcc).is_some() && last.dispatch == kernel.dispatch
                };
                match process.operations.last_mut().filter(is_part) {
                    Some(whole) => {
                        kernel.counters.into_iter().try_for_each(|(name, value)| whole.count(name, value))?
                    }
                    None => process.operations.push(kernel),
                }
            }
            Layout::Copies => {
                let ends = [row.agent(Column::Source)?, row.agent(Column::Destination)?];
                let direction = parse::direction(&row.text(Column::Direction));
                let work = Work::Copy { bytes: row.optional(Column::Bytes)?, direction };
                process.operations.push(Operation::new(head, work, ends, row.optional_u32(Column::Stream)?));
            }
            Layout::Allocations if row.repeats_scratch()? => {
                process.ignore("scratch events that the file of allocations repeats");
            }
            Layout::Allocations | Layout::Scratch => {
                let event = parse::memory_event(&row.text(Column::Operation))?;
                let (agent, bytes) = (row.agent(Column::AgentId)?, row.number(Column::Bytes)?);
                if layout == Layout::Scratch {
                    let (queue, flags) = (row.number(Column::Queue)?, row.number(Column::Flags)?);
                    process.scratch.push(Scratch { head, event, agent, queue, flags, bytes });
                } else if event == ScratchEvent::Allocate && row.optional(Column::Bytes)?.is_none() {
                    return Err(empty(Column::Bytes));
                } else {
                    let address = row.number(Column::Address)?;
                    process.allocations.push(Allocation::new(head, event, agent, address, bytes));
                }
            }
        }
        self.rounding.observe(head.start, head.end, may_be_instant);
        Ok(())
    }
}
