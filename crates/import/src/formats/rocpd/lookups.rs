//! The tables of rocpd that records refer to.

use std::cell::OnceCell;

use rocm_otel_model::Symbol;

use super::database::{ById, Row, Tables};
use crate::arguments::CallArgs;
use crate::capture::{Agent, AgentRef, Host, Process, RecordHead};
use crate::error::{Result, parse_error};
use crate::formats::json::{self, Scanner};
use crate::parse::{self, Category};

#[derive(Default)]
pub struct Event {
    category: u64,
    /// `stack_id`. The column `correlation_id` is the application's own.
    pub correlation: u64,
    pub message: Option<Box<str>>,
    pub args: Option<Box<CallArgs>>,
}

/// A string whose symbol and category are computed when a record first needs them.
pub struct Text {
    pub text: String,
    symbol: OnceCell<Symbol>,
    category: OnceCell<Category>,
}

impl Text {
    fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), symbol: OnceCell::new(), category: OnceCell::new() }
    }

    pub fn symbol(&self) -> Symbol {
        *self.symbol.get_or_init(|| Symbol::new(&self.text))
    }

    pub fn category(&self) -> Category {
        *self.category.get_or_init(|| parse::category(&self.text))
    }
}

pub struct Counter {
    pub name: Text,
    pub description: String,
    /// The GPU that it measures, if any.
    pub gpu: Option<AgentRef>,
    pub process: u64,
}

#[derive(Default)]
pub struct Lookups {
    strings: ById<Text>,
    events: ById<Event>,
    kernels: ById<Text>,
    counters: ById<Counter>,
    threads: ById<u32>,
    /// Each one's pid and host.
    processes: ById<(u32, Host)>,
    agents: Vec<Agent>,
    no_event: Event,
}

impl Lookups {
    pub fn read(tables: Tables) -> Result<Self> {
        let strings = tables.by_id("string", &["string"], |row| Ok(Text::new(row.text("string"))))?;
        let mut all = Self { strings, ..Self::default() };
        all.threads = tables.by_id("info_thread", &["tid"], |row| row.number("tid").map(parse::to_u32))?;
        let hosts = tables.by_id("info_node", &["?hostname", "?machine_id"], |row| {
            Ok(Host { name: row.text("hostname").into(), machine_id: row.text("machine_id").into() })
        })?;
        all.processes = tables.by_id("info_process", &["pid", "?nid"], |row| {
            let pid = parse::to_u32(row.number("pid")?);
            Ok((pid, hosts.get(&row.number("nid")?).cloned().unwrap_or_default()))
        })?;
        all.kernels = tables.by_id("info_kernel_symbol", &["?display_name", "?kernel_name"], |row| {
            let shown = row.text("display_name");
            Ok(Text::new(if shown.is_empty() { row.text("kernel_name") } else { shown }))
        })?;
        all.read_agents(tables)?;
        all.counters = tables.by_id("info_pmc", &["name", "?description", "?agent_id", "?pid"], |row| {
            let key = row.optional("agent_id")?;
            let agent = all.agents.iter().find(|agent| Some(agent.key) == key && agent.is_gpu);
            Ok(Counter {
                name: Text::new(row.text("name")),
                description: row.text("description").into(),
                gpu: agent.map(|agent| AgentRef::Key(agent.key)),
                process: row.number("pid")?,
            })
        })?;
        all.events = tables.by_id("event", &["category_id", "stack_id", "?extdata"], |row| {
            let (category, correlation) = (row.number("category_id")?, row.number("stack_id")?);
            Ok(Event { category, correlation, message: member(&row.text("extdata"), "message"), args: None })
        })?;
        tables.scan("arg", &["event_id", "name", "value"], |row| {
            if let Some(event) = all.events.get_mut(&row.number("event_id")?) {
                event.args.get_or_insert_default().set(&row.text("name"), &row.text("value"));
            }
            Ok(())
        })?;
        Ok(all)
    }

    fn read_agents(&mut self, tables: Tables) -> Result<()> {
        let columns =
            ["id", "type", "?absolute_index", "?type_index", "?uuid", "?name", "?product_name", "?extdata"];
        tables.scan("info_agent", &columns, |row| {
            // Only rocprofv3 stores all that it knows of the agent there.
            let stored = json::agent(&mut Scanner::new(row.text("extdata").as_bytes(), 4_096));
            let mut properties = stored.unwrap_or_default().properties;
            if properties.device_id == 0 {
                properties.device_id = row.number("uuid").unwrap_or(0);
            }
            let agent = Agent {
                key: row.number("id")?,
                is_gpu: row.text("type") == "GPU",
                node: parse::to_u32(row.optional("absolute_index")?.unwrap_or(row.number("id")?)),
                index: row.optional_u32("type_index")?,
                arch: row.text("name").into(),
                product: row.text("product_name").into(),
                properties,
            };
            agent.add_to(&mut self.agents)
        })
    }

    /// An empty process for the value of a `pid` column.
    pub fn process(&self, key: u64) -> Process {
        let (pid, host) =
            self.processes.get(&key).cloned().unwrap_or_else(|| (parse::to_u32(key), Host::default()));
        let pid = Some(pid).filter(|pid| *pid != 0);
        Process { pid, host, agents: self.agents.clone(), ..Process::default() }
    }

    pub fn thread(&self, row: &Row) -> Result<u32> {
        let key = row.number("tid")?;
        Ok(self.threads.get(&key).copied().unwrap_or(parse::to_u32(key)))
    }

    /// Reads a row's `tid`, `start`, `end` and `event_id`.
    pub fn head(&self, row: &Row) -> Result<RecordHead> {
        let (correlation, thread) = (self.event(row)?.correlation, self.thread(row)?);
        Ok(RecordHead { correlation, thread, start: row.time("start")?, end: row.time("end")? })
    }

    pub fn event(&self, row: &Row) -> Result<&Event> {
        match row.number("event_id")? {
            0 => Ok(self.events.get(&0).unwrap_or(&self.no_event)),
            _ => follow(&self.events, row, "event_id"),
        }
    }

    pub fn category(&self, event: &Event) -> Option<&Text> {
        self.strings.get(&event.category)
    }

    pub fn name(&self, row: &Row) -> Result<&Text> {
        follow(&self.strings, row, "name_id")
    }

    pub fn kernel(&self, row: &Row) -> Result<Symbol> {
        match row.number("kernel_id")? {
            0 => Ok(self.kernels.get(&0).map_or(Symbol::unknown(), Text::symbol)),
            _ => follow(&self.kernels, row, "kernel_id").map(Text::symbol),
        }
    }

    pub fn counter(&self, row: &Row) -> Result<&Counter> {
        follow(&self.counters, row, "pmc_id")
    }
}

fn follow<'a, T>(table: &'a ById<T>, row: &Row, column: &str) -> Result<&'a T> {
    let id = row.number(column)?;
    table.get(&id).ok_or_else(|| parse_error!("its {column} {id} refers to nothing"))
}

/// The text under `key` in the JSON of an `extdata`.
pub fn member(extdata: &str, key: &str) -> Option<Box<str>> {
    let mut found = None;
    if extdata.len() > key.len() {
        let mut json = Scanner::new(extdata.as_bytes(), extdata.len());
        json.member(key, |json| json.text().map(|text| found = Some(parse::marker_text(&text).into()))).ok();
    }
    found
}
